"""Where each node goes: in a drawing, and on which host."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count

import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError
from peergrad.graphs.generators import circle
from peergrad.graphs.network import Network
from peergrad.graphs.spectrum import adjacency, hops_from

_SPRING_NODES = 300  # springs cost N² a step
_PIVOTS = 30
_FREE = -1


def layout(network: Network) -> Array:
    """(N, 2) positions, y upwards: the graph's own if it has them, in their own units."""
    if network.positions is not None:
        return network.positions
    if network.nodes <= 3:
        return circle(network.nodes)
    positions = _pivot_scaling(network)
    # Leaves of one hub land on one point, where no force could separate them.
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
    graph.add_edges_from(network.pairs.tolist())
    positions = nx.spring_layout(graph, pos=dict(enumerate(start)), seed=0)
    return np.array([positions[node] for node in range(network.nodes)], dtype=np.float64)


def place(network: Network, slots: Sequence[int]) -> Ints:
    """The index of each node's host: in proportion to `slots`, with few edges between hosts."""
    shares = _shares(network.nodes, slots)
    in_order = np.repeat(np.arange(len(shares)), shares)
    if max(shares) == network.nodes:
        return in_order
    # People number neighbours alike, so plain runs of nodes are often hard to beat.
    candidates = [in_order, *(_grown(network, shares, caution) for caution in (0, 1))]
    return min(candidates, key=lambda hosts: crossing_edges(network, hosts))


def crossing_edges(network: Network, hosts: Ints) -> int:
    return int(np.sum(hosts[network.owners] != hosts[network.neighbours])) // 2


def _shares(nodes: int, slots: Sequence[int]) -> list[int]:
    """Whole shares of `nodes`; those left over go to the largest remainders."""
    if min(slots, default=0) < 0 or sum(slots) == 0:
        raise InputError("no host has a slot for a node; give at least one a positive count.")
    shares, remainders = np.divmod(nodes * np.asarray(slots), sum(slots))
    shares[np.argsort(-remainders, kind="stable")[: nodes - shares.sum()]] += 1
    return [int(share) for share in shares]


def _grown(network: Network, shares: list[int], caution: int) -> Ints:
    """Fill host after host, each time with the node that has the most neighbours there already.

    That makes compact patches of a mesh. With `caution`, each neighbour still to be placed counts
    against a node, which keeps a region from swallowing the hubs of an uneven graph.
    """
    neighbours = [part.tolist() for part in np.split(network.neighbours, network.starts[1:-1])]
    hosts = [_FREE] * network.nodes
    free_degree = network.degrees.tolist()
    # Starting where few neighbours are free leaves the rest of the graph in one piece.
    seeds = sorted((degree, node) for node, degree in enumerate(free_degree))
    arrival = count()
    for host, share in enumerate(shares):
        frontier: list[tuple[int, int, int]] = []
        inside: dict[int, int] = {}
        for _ in range(share):
            node = _FREE
            while node == _FREE or hosts[node] != _FREE:
                node = heappop(frontier)[-1] if frontier else heappop(seeds)[-1]
            hosts[node] = host
            for other in neighbours[node]:
                if hosts[other] == _FREE:
                    free_degree[other] -= 1
                    inside[other] = inside.get(other, 0) + 1
                    cost = caution * free_degree[other] - inside[other]
                    heappush(frontier, (cost, next(arrival), other))
                    heappush(seeds, (free_degree[other], other))
    return np.array(hosts, dtype=np.int64)
