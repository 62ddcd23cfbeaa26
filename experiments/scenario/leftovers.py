"""A change of source, graph, algorithm or step drops the keys that only the old choice took.

So `--set graph.kind=ring` works on a file that says `kind = "random"` and `p = 0.2`, and a sweep
can vary the algorithm of a resolved scenario. A key that was wrong before is still an error.
"""

from pydantic import ValidationError

from peergrad.experiments.data.section import DataSection
from peergrad.experiments.graphs import GraphSection
from peergrad.experiments.scenario.algorithm import DEFAULT, AlgorithmSection, own_key_names
from peergrad.experiments.scenario.keys import Table
from peergrad.experiments.scenario.plugins import is_plugin
from peergrad.experiments.section import Section

_CHOICES: dict[str, tuple[type[Section], tuple[str, ...]]] = {
    "data": (DataSection, ("source", "split")),
    "graph": (GraphSection, ("kind", "file")),
    "algorithm": (AlgorithmSection, ("name", "step")),
}


def drop_leftovers(table: Table, changes: Table) -> None:
    for name, (section, choosers) in _CHOICES.items():
        old = table.get(name)
        prefix = f"{name}."
        new = {key.removeprefix(prefix): changes[key] for key in changes if key.startswith(prefix)}
        if not isinstance(old, dict) or all(
            new[key] == old.get(key) for key in new.keys() & choosers
        ):
            continue
        before = {key: old[key] for key in choosers if key in old}
        kept = {key: value for key, value in old.items() if key not in _displaced(old, new)}
        after = {key: kept[key] for key in choosers if key in kept} | new
        after = {key: value for key, value in after.items() if value is not None}
        table[name] = {
            key: value
            for key, value in kept.items()
            if key in (*choosers, *new)
            or not (_fits(section, after) and _fits(section, before | {key: value}))
            or _fits(section, after | {key: value})
        }


def _displaced(old: Table, new: Table) -> list[str]:
    """Leftovers that no check of the new choice would find."""
    if new.get("file") and "file" not in old:
        return ["kind", "nodes", "radius"]
    if new.get("kind") and "file" in old:
        return ["file", "radius"]
    if is_plugin(str(new.get("name"))):
        return own_key_names(str(old.get("name", DEFAULT)))
    return []


def _fits(section: type[Section], keys: Table) -> bool:
    try:
        section.model_validate(keys)
    except ValidationError:
        return False
    return True
