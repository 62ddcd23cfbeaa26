"""`peergrad graph`: what a graph is, and what it predicts, without running anything."""

import json
import re
from math import isnan, log10
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from peergrad.base.errors import InputError
from peergrad.base.text import printable, shown, suggestion

if TYPE_CHECKING:
    from peergrad.graphs.network import Network

REPORT_FORMAT = 1
_UNKNOWN = "not found: the graph is too large for how slowly it mixes"


def graph(
    source: Annotated[
        str, typer.Argument(help="A kind such as ring, a graph file, or a scenario's .toml.")
    ],
    nodes: Annotated[int | None, typer.Option(help="Nodes of a generated graph.")] = None,
    p: Annotated[
        float | None, typer.Option("--p", help="Chance of an edge, or of rewiring one.")
    ] = None,
    degree: Annotated[int | None, typer.Option(help="For regular and small-world.")] = None,
    radius: Annotated[float | None, typer.Option(help="Link positions this close.")] = None,
    weights: Annotated[
        str | None, typer.Option(help="metropolis, uniform, laplacian, or a matrix file.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(help="For a table in doubt: edges, adjlist, adjacency or positions."),
    ] = None,
    directed: Annotated[
        bool, typer.Option("--directed", help="Keep a file's directions, or direct a ring.")
    ] = False,
    schedule: Annotated[str | None, typer.Option(help="one-peer or matchings.")] = None,
    largest_component: Annotated[
        bool, typer.Option("--largest-component", help="Keep only the largest component.")
    ] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Seed of a random graph.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a graph's size, degrees, second eigenvalue and predicted gain."""
    from peergrad.scenario import Scenario
    from peergrad.scenario.graph import load_graph
    from peergrad.scenario.keys import validated

    options = {"nodes": nodes, "p": p, "degree": degree, "radius": radius, "weights": weights}
    options |= {"format": format, "largest_component": largest_component or None}
    options |= {"directed": directed or None, "schedule": schedule}
    try:
        keys, own_seed = _keys_and_seed(source)
        keys |= {key: value for key, value in options.items() if value is not None}
        section = validated(Scenario, {"graph": keys}).graph
        loaded = load_graph(section)
    except InputError as error:
        raise InputError(_in_options(str(error), source)) from None
    seed = own_seed if seed is None else seed
    notes = list(loaded.notes)
    if loaded.varies:
        notes.append(f"drawn anew for each trial; this is the first of seed {seed}")
    report = _report(loaded.network(seed, 0), section.weights, notes)
    typer.echo(json.dumps(report, allow_nan=False) if as_json else _in_words(report))


def _is_scenario(source: str) -> bool:
    return source.lower().endswith(".toml")


def _keys_and_seed(source: str) -> tuple[dict[str, Any], int]:
    from peergrad.scenario import load_scenario
    from peergrad.scenario.graph import Kind

    if _is_scenario(source):
        scenario = load_scenario(Path(source))
        return scenario.graph.model_dump(exclude_none=True), scenario.seed
    kinds, path = get_args(Kind), Path(source)
    if source.lower() in kinds:
        return {"kind": source.lower()}, 1
    if not path.suffix and not path.exists():
        raise InputError(
            f"{shown(source)} is neither a file nor a kind of graph. {suggestion(source, kinds)}"
        )
    return {"file": source}, 1


def _in_options(message: str, source: str) -> str:
    """Advice names the scenario's keys. Without a scenario, name this command's options."""
    if _is_scenario(source):
        return message
    message = message.replace("graph.largest_component = true", "--largest-component")
    message = message.replace("graph.nodes and --nodes", "--nodes").replace("graph.file", "SOURCE")
    for key in ("nodes", "p", "degree", "radius", "weights", "format", "directed", "schedule"):
        message = re.sub(rf"(?<![\w/])graph\.{key}\b( =)?", f"--{key}", message)
    return message


def _report(network: "Network", weights: str, notes: list[str]) -> dict[str, Any]:
    from peergrad.graphs import spectrum

    fewest, most = spectrum.diameter_bounds(network)
    degrees, mixing = network.degrees, network.mixing
    second, gain = spectrum.second_eigenvalue(network), spectrum.predicted_gain_db(network)
    return {
        "format": REPORT_FORMAT,
        "nodes": network.nodes,
        "edges": network.edges,
        "arrows": len(network.arrows),
        "phases": mixing.phases if mixing else 1,
        "at_random": bool(mixing and mixing.at_random),
        "degrees": {"min": int(degrees.min()), "mean": degrees.mean(), "max": int(degrees.max())},
        "diameter": most if fewest == most else None,
        "diameter_bounds": [fewest, most],
        "weights": weights,
        "symmetric": network.symmetric,
        "second_eigenvalue": None if isnan(second) else second,
        "laplacian_radius": spectrum.laplacian_radius(network),
        "predicted_gain_db": None if isnan(gain) else gain,
        "names": network.names,
        "notes": notes,
    }


def _gain_in_words(report: dict[str, Any]) -> str:
    gain, best = report["predicted_gain_db"], 10 * log10(report["nodes"])
    if gain is None:
        return _UNKNOWN
    shortfall = f", {best - gain:.2f} dB short of centralized" if best - gain >= 0.005 else ""
    return f"{gain:.2f} dB over learning alone{shortfall}"


def _in_words(report: dict[str, Any]) -> str:
    from peergrad.graphs.network import some

    fewest, most = report["diameter_bounds"]
    second, one_way = report["second_eigenvalue"], 2 * report["edges"] - report["arrows"]
    order = "drawn at random" if report["at_random"] else "in turn"
    rows = [
        ("Nodes", f"{report['nodes']:,} ({some(report['names'], 4)})"),
        (
            "Edges",
            f"{report['edges']:,}" + (f", of which {one_way:,} are one-way" if one_way else ""),
        ),
        *[("Schedule", f"{report['phases']:,} graphs, {order}")] * (report["phases"] > 1),
        ("Degrees", "{min:,} to {max:,}, mean {mean:.2f}".format(**report["degrees"])),
        ("Diameter", f"{most:,}" if fewest == most else f"between {fewest:,} and {most:,}"),
        ("Weights", report["weights"] + ("" if report["symmetric"] else " (not symmetric)")),
        ("Second eigenvalue", _UNKNOWN if second is None else f"{second:.10f}"),
        ("Predicted gain", _gain_in_words(report)),
        *(("Note", note) for note in report["notes"]),
    ]
    return "\n".join(f"{title:<19}{printable(text)}" for title, text in rows)
