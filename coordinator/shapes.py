"""The graphs that a node count alone decides. Each comes with positions for drawing."""

from collections.abc import Callable
from functools import partial
from math import isqrt

import numpy as np

from peergrad.coordinator.topology import Topology, check_size, numbered
from peergrad.learning.arrays import Array


def circle(points: int) -> Array:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def ring(nodes: int) -> Topology:
    node = np.arange(nodes)
    return numbered(nodes, np.column_stack([node, np.roll(node, -1)]), circle(nodes))


def path(nodes: int) -> Topology:
    node = np.arange(nodes)
    # Drawn as a ring with a gap, since a line would waste the picture's height.
    return numbered(nodes, np.column_stack([node[:-1], node[1:]]), circle(nodes + 1)[:-1])


def star(nodes: int) -> Topology:
    """Node 0 is the hub."""
    leaves = np.arange(1, nodes)
    positions = np.vstack([[0.0, 0.0], circle(nodes - 1)])
    return numbered(nodes, np.column_stack([np.zeros_like(leaves), leaves]), positions)


def complete(nodes: int) -> Topology:
    check_size(nodes, nodes * (nodes - 1) // 2)
    return numbered(nodes, np.column_stack(np.triu_indices(nodes, 1)), circle(nodes))


def lattice(nodes: int, *, wrap: bool) -> Topology:
    """The squarest full rectangle of `nodes`, numbered row by row."""
    rows = max(count for count in range(1, isqrt(nodes) + 1) if nodes % count == 0)
    cells = np.arange(nodes).reshape(rows, -1)
    ends = []
    for lines in (cells, cells.T):
        onward = np.stack([lines, np.roll(lines, -1, axis=1)], axis=-1)
        ends.append((onward if wrap else onward[:, :-1]).reshape(-1, 2))
    row, column = np.divmod(np.arange(nodes), nodes // rows)
    topology = numbered(nodes, np.vstack(ends), np.column_stack([column, -row]).astype(float))
    if rows == 1 and nodes > 3:
        return topology.noting(f"{nodes} is prime, so the nodes form a single row")
    return topology


SHAPES: dict[str, Callable[[int], Topology]] = {
    "ring": ring,
    "path": path,
    "star": star,
    "grid": partial(lattice, wrap=False),
    "torus": partial(lattice, wrap=True),
    "complete": complete,
}
