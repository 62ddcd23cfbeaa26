"""Graphs that declare their nodes: those of networkx, and of every format but tables."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any
from unicodedata import normalize

import networkx as nx
import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError
from peergrad.base.text import counted, shown
from peergrad.graphs.network import Topology, check_size, is_integer, named

COORDINATES = (("x", "y"), ("longitude", "latitude"), ("lon", "lat"), ("lng", "lat"))
MAX_DEPTH = 32
MAX_ELEMENTS = 2_000_000  # of XML, keys of GML or values of JSON: each costs hundreds of bytes


@dataclass
class Declared:
    """Each node's attributes by its id, and the pairs of ids that are linked."""

    nodes: dict[Any, Mapping[Any, Any]] = field(default_factory=dict)
    edges: list[tuple[Any, Any]] = field(default_factory=list)
    arrows: list[tuple[Any, Any]] = field(default_factory=list)
    weighted: bool = False

    def topology(self, directed: bool, *, labelled: bool = True) -> Topology:
        """With `labelled`, a node's `label` or `name` attribute names it, and its id orders it."""
        check_size(len(self.nodes), 0)
        ids = sorted(self.nodes, key=int) if all(map(is_integer, self.nodes)) else [*self.nodes]
        notes: list[str] = []
        if directed and self.edges and not self.arrows:
            notes.append("the graph has no directions to keep; each edge is used both ways")
        elif self.arrows and not directed:
            notes.append("the graph is directed; each edge is used both ways")
        if self.weighted:
            notes.append("ignored the edges' own weights; graph.weights decides them")
        directed = directed and bool(self.arrows)
        number = {node: index for index, node in enumerate(ids)}
        links = self.arrows + self.edges + [(b, a) for a, b in self.edges if directed and a != b]
        try:
            ends = np.fromiter((number[end] for link in links for end in link), np.int64)
        except KeyError as error:
            end = shown(error.args[0])
            raise InputError(f"an edge ends at {end}, which is not a node.") from None
        ends = ends.reshape(-1, 2)
        attributes = [_lower_keys(self.nodes[node]) for node in ids]
        names, renamed = _labels([*map(str, ids)], attributes) if labelled else (ids, [])
        topology = named(names, ends, _positions(attributes, ends), directed=directed)
        return topology.noting(*renamed, *notes)


def check_nesting(text: str, tokens: re.Pattern[str], what: str) -> None:
    """Apply the limits before a parser runs. `tokens` has groups `open`, `close` and `item`."""
    depth = items = 0
    for token in tokens.finditer(text):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        items += token.lastgroup in ("open", "item")
        if depth > MAX_DEPTH:
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"line {line}: brackets are nested more than {MAX_DEPTH} deep.")
        if items > MAX_ELEMENTS:
            raise InputError(f"the file has over {MAX_ELEMENTS:,} {what}; save it as an edge list.")


def from_networkx(
    graph: "nx.Graph[Any]", *, labelled: bool = False, directed: bool = False
) -> Topology:
    if not isinstance(graph, nx.Graph):
        raise InputError(f"the graph must be a networkx graph, not a {type(graph).__name__}.")
    check_size(len(graph), 0)
    found = Declared(dict(graph.nodes(data=True)))
    (found.arrows if graph.is_directed() else found.edges).extend(graph.edges())
    found.weighted = any(weight != 1 for _, _, weight in graph.edges(data="weight", default=1))
    return found.topology(directed, labelled=labelled)


def _lower_keys(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in attributes.items()}


def _labels(ids: list[str], attributes: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    labels = [str(node.get("label", node.get("name", ""))).strip() for node in attributes]
    labels = [normalize("NFC", label or node) for label, node in zip(labels, ids, strict=True)]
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
    for key in ("graphics", "viz", "position"):  # where GML, GEXF and Cytoscape keep x and y
        if isinstance(node.get(key), dict):
            node = _lower_keys(node[key]) | node
    pairs = [(node[x], node[y]) for x, y in COORDINATES if x in node and y in node]
    try:
        x, y, *_ = pairs[0] if pairs else node["pos"]
        return float(x), float(y)
    except (KeyError, TypeError, ValueError, OverflowError):
        return nan, nan  # positions serve only the drawing
