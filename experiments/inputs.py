"""What a run folder keeps so that it can be repeated, and its model used, on its own."""

import io
import tokenize
from collections.abc import Sequence
from pathlib import Path

from peergrad.base.errors import InputError
from peergrad.base.files import private_folder, replacing, writing
from peergrad.base.version import VERSION
from peergrad.data.encoding import Encoding
from peergrad.data.section import MEMORY
from peergrad.graphs.network import Name, Network
from peergrad.learning.model import Model
from peergrad.learning.plugins import Plugin
from peergrad.results.folder import FORMAT, RunFolder
from peergrad.results.saved_model import describe_model
from peergrad.scenario.digests import describe, first_change, input_digests
from peergrad.scenario.prepare import Experiment

INPUTS = "inputs"


def keep_inputs(experiment: Experiment, folder: RunFolder) -> None:
    """Write scenario.toml, with copies of what could change or vanish: code, and a given graph.

    Their paths are relative, so the folder may be moved.
    """
    scenario, config = experiment.scenario, experiment.config
    tables: dict[str, object] = {}
    code = {"loss": config.model.loss_name, "kind": getattr(config.model, "code", None)}
    if kept := {k: _keep_plugin(own, folder) for k, own in code.items() if isinstance(own, Plugin)}:
        tables["model"] = scenario.model.model_copy(update=kept)
    if isinstance(plugin := config.algorithm_name, Plugin):
        name = _keep_plugin(plugin, folder)
        tables["algorithm"] = scenario.algorithm.model_copy(update={"name": name})
    if scenario.graph.file == MEMORY:
        name = _keep(folder, "graph.graphml", _graphml(experiment.graph.network(scenario.seed, 0)))
        tables["graph"] = scenario.graph.model_copy(update={"file": name})
    folder.write_text(folder.scenario, scenario.model_copy(update=tables).to_toml())
    keep_digests(experiment, folder)


def check_same_inputs(experiment: Experiment, folder: RunFolder) -> None:
    """Refuse to go on with other data or another graph: the results would be a mixture."""
    if changed := first_change(folder.read_json(folder.digests) or {}, input_digests(experiment)):
        raise InputError(
            f"Cannot resume {folder.path}: {describe(changed, experiment.scenario)} have changed "
            "since it began.\nGive it the same ones again, or start a new run."
        )


def keep_digests(experiment: Experiment, folder: RunFolder) -> None:
    stamp = {"format": FORMAT, "version": VERSION}
    folder.write_json(folder.digests, stamp | input_digests(experiment))


def keep_model(experiment: Experiment, folder: RunFolder) -> None:
    names = experiment.graph.network(experiment.scenario.seed, 0).names
    write_model(folder, experiment.config.model, experiment.dataset.encoding, names)


def write_model(
    folder: RunFolder, model: Model, encoding: Encoding | None, names: Sequence[Name]
) -> None:
    """model.json says how to read the weights in estimates.npz."""
    with writing(folder.path):
        private_folder(folder.path)
    content = {
        "format": FORMAT,
        **describe_model(model, folder),
        "encoding": encoding and encoding.model_dump(mode="json"),
        "nodes": names,
    }
    folder.write_json(folder.model, content)


def _keep_plugin(plugin: Plugin, folder: RunFolder) -> str:
    charset, _ = tokenize.detect_encoding(io.BytesIO(plugin.source.encode()).readline)
    path = _keep(folder, f"{plugin.module}.py", plugin.source.encode(charset))
    return f"{path.removesuffix('.py')}:{plugin.attribute}"


def _keep(folder: RunFolder, name: str, content: bytes) -> str:
    """Where the copy is, from the folder. It never takes the place of another file."""
    path = folder.path / INPUTS / name
    while path.exists() and path.read_bytes() != content:
        path = path.with_stem(f"{path.stem}_")
    with replacing(path) as file:
        file.write(content)
    return str(Path(INPUTS, path.name))


def _graphml(network: Network) -> bytes:
    import networkx as nx

    names = network.names
    graph: nx.Graph[int | str] = nx.Graph() if network.hears.all() else nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from((names[near], names[far]) for near, far in network.arrows.tolist())
    if network.positions is not None:
        for name, (x, y) in zip(names, network.positions.tolist(), strict=True):
            graph.nodes[name].update(x=x, y=y)
    return "\n".join(nx.generate_graphml(graph)).encode()
