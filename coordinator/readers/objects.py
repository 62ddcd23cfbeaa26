"""From a networkx graph: the user's own, or one read from GraphML or GML."""

from collections import Counter
from collections.abc import Mapping
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from peergrad.coordinator.topology import Topology, check_size, counted, is_integer, named
from peergrad.learning.arrays import Array, Ints
from peergrad.learning.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

COORDINATES = (("x", "y"), ("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"))


def from_networkx(graph: "nx.Graph[Any]", *, labelled: bool = False) -> Topology:
    """With `labelled`, a node's `label` or `name` attribute names it, and its id orders it."""
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise InputError(f"the graph must be a networkx graph, not a {type(graph).__name__}.")
    check_size(len(graph), 0)
    ids = sorted(graph, key=int) if all(map(is_integer, graph)) else list(graph)
    number = {node: index for index, node in enumerate(ids)}
    ends = np.array([(number[a], number[b]) for a, b in graph.edges()], dtype=np.int64)
    ends = ends.reshape(-1, 2)
    attributes = [_lower_keys(graph.nodes[node]) for node in ids]
    names = [str(node) for node in ids]
    notes: list[str] = []
    if labelled:
        names, notes = _labels(names, attributes)
    if graph.is_directed():
        notes.append("the graph is directed; each edge is used both ways")
    if any(weight != 1 for _, _, weight in graph.edges(data="weight", default=1)):
        notes.append("ignored the edges' own weights; graph.weights decides them")
    return named(names, ends, _positions(attributes, ends)).noting(*notes)


def _lower_keys(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in attributes.items()}


def _labels(ids: list[str], attributes: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    labels = [str(node.get("label", node.get("name", ""))).strip() for node in attributes]
    labels = [label or node for label, node in zip(labels, ids, strict=True)]
    uses = Counter(labels)
    names = [
        label if uses[label] == 1 else f"{label}#{node}"
        for label, node in zip(labels, ids, strict=True)
    ]
    changed = [name for name, label in zip(names, labels, strict=True) if name != label]
    if not changed:
        return names, []
    sharing = counted(len(changed), "node")
    return names, [f"{sharing} share a label, so their ids were added, as in {changed[0]!r}"]


def _positions(attributes: list[dict[str, Any]], ends: Ints) -> Array | None:
    """The nodes' own, if most have one. Maps omit a few: those go amid their neighbours."""
    points = np.array([_point(node) for node in attributes])
    known = np.isfinite(points).all(axis=1)
    if known.mean() <= 0.5 or not np.ptp(points[known], axis=0).any():
        return None
    links = np.vstack([ends, ends[:, ::-1]])
    near, far = links[~known[links[:, 0]]].T
    points[~known] = points[known].mean(axis=0)
    for _ in range(30):
        total = points.copy()
        np.add.at(total, near, points[far])
        points = total / (1 + np.bincount(near, minlength=len(points)))[:, None]
    return points


def _point(node: dict[str, Any]) -> tuple[float, float]:
    if isinstance(node.get("graphics"), dict):  # where GML keeps x and y
        node = _lower_keys(node["graphics"]) | node
    pairs = [(node[x], node[y]) for x, y in COORDINATES if x in node and y in node]
    try:
        x, y, *_ = pairs[0] if pairs else node["pos"]
        return float(x), float(y)
    except (KeyError, TypeError, ValueError, OverflowError):
        return nan, nan  # positions serve only the drawing
