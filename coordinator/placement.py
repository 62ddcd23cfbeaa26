"""Which host runs each node."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count

import numpy as np

from peergrad.coordinator.network import Network
from peergrad.learning.arrays import Ints
from peergrad.learning.errors import InputError

_FREE = -1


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
