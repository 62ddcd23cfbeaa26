"""Where to draw each node."""

import numpy as np

from peergrad.coordinator.network import Network
from peergrad.coordinator.shapes import circle
from peergrad.coordinator.spectrum import adjacency, hops_from
from peergrad.learning.arrays import Array

_SPRING_NODES = 300  # springs cost N² a step
_PIVOTS = 30


def layout(network: Network) -> Array:
    """(N, 2) positions, y upwards: the graph's own if it has them, in their own units."""
    if network.positions is not None:
        return network.positions
    if network.nodes <= 3:
        return circle(network.nodes)
    positions = _pivot_scaling(network)
    # Leaves of one hub land on one point, where no force could part them.
    positions += np.random.default_rng(0).normal(scale=0.01, size=positions.shape)
    return _relaxed(network, positions) if network.nodes <= _SPRING_NODES else positions


def _pivot_scaling(network: Network) -> Array:
    """Scale the hop counts from a few far-flung nodes into a plane (Brandes and Pich, 2006)."""
    links = adjacency(network)
    columns, nearest = [], np.full(network.nodes, np.inf)
    for _ in range(min(_PIVOTS, network.nodes)):
        hops = hops_from(links, int(nearest.argmax()))
        nearest = np.minimum(nearest, hops)
        columns.append(hops**2)
    squares = np.column_stack(columns)
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    directions, spreads, _ = np.linalg.svd(squares, full_matrices=False)
    positions = directions[:, :2] * np.sqrt(spreads[:2])
    return np.asarray(positions / abs(positions).max())


def _relaxed(network: Network, start: Array) -> Array:
    import networkx as nx

    graph = nx.empty_graph(network.nodes)
    graph.add_edges_from(zip(network.owners.tolist(), network.neighbours.tolist(), strict=True))
    positions = nx.spring_layout(graph, pos=dict(enumerate(start)), seed=0)
    return np.array([positions[node] for node in range(network.nodes)], dtype=np.float64)
