"""Combination weights a_lk: what node k gives to the estimate of its neighbour l.

Algorithm 1 of Towfic, Chen and Sayed asks for a_lk >= 0, columns that sum to 1, a_kk > 0, and
a_lk = 0 between nodes that are not neighbours. Their theorems also need a primitive matrix.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError
from peergrad.graphs.network import Network, Topology, numbered
from peergrad.learning.mixing import Mixing

SUM_TOLERANCE = 1e-5  # admits weights written with six decimals

# Each rule takes, for every arrow, how many nodes its hearer hears and its sender sends to.
RULES: dict[str, Callable[[Ints, Ints], Array]] = {
    "metropolis": lambda near, far: 1.0 / (1 + np.maximum(near, far)),
    "uniform": lambda near, far: 1.0 / (1 + near),
    "laplacian": lambda near, far: np.ones(len(near)) / (1 + near.max(initial=0)),
}


def weigh(topology: Topology, rule: str = "metropolis") -> Network:
    links = np.vstack([topology.pairs, topology.pairs[:, ::-1]])
    near, far = links[np.lexsort((links[:, 1], links[:, 0]))].T.copy()
    degrees = np.bincount(near, minlength=topology.nodes)
    starts = np.concatenate([[0], np.cumsum(degrees)])
    weights = RULES[rule](degrees[near], degrees[far])
    network = Network(topology.names, starts, far, weights, topology.positions)
    if all(len(arrows) == len(links) for arrows in topology.phases):
        return network  # every link is always on
    phases = [_phase(network, arrows, rule) for arrows in topology.phases]
    starts = np.cumsum([0, *(len(phase[0]) for phase in phases)])
    link, weight, share, far_share = map(np.concatenate, zip(*phases, strict=True))
    mixing = Mixing(len(links), starts, link, weight, share, far_share, topology.at_random)
    return replace(network, weights=mixing.mean().weight, mixing=mixing)


def _phase(network: Network, arrows: Ints, rule: str) -> tuple[Ints, Array, Array, Array]:
    """A phase's entries in a `Mixing`. Its degrees are those within the phase."""
    senders, hearers = arrows.T
    in_degree, out_degree = np.bincount(hearers)[hearers], np.bincount(senders)[senders]
    inward = network.link(hearers, senders)
    link, place = np.unique([inward, network.reverse[inward]], return_inverse=True)
    hearing, sending = place.reshape(2, -1)
    weight, share, far_share = np.zeros((3, len(link)))
    weight[hearing] = RULES[rule](in_degree, out_degree)
    share[sending] = far_share[hearing] = 1 / (1 + out_degree)
    return link, weight, share, far_share


def weigh_by_matrix(topology: Topology, matrix: Array) -> Network:
    """Row l, column k of `matrix` is a_lk. Refuses one that breaks a condition, naming it."""
    network = weigh(topology)
    if len(matrix) != network.nodes:
        raise InputError(
            f"the matrix is {len(matrix)} by {len(matrix)}, but the graph has {network.nodes} "
            "nodes. To take the graph from the matrix too, give the same file as graph.file."
        )
    for check in (_non_negative, _left_stochastic, _self_weights, _neighbours_only, _primitive):
        check(network, matrix)
    # Rescaling a rounded matrix would break its symmetry, so the diagonal takes up the slack.
    weights = matrix[network.neighbours, network.owners]
    mixing = network.mixing and replace(network.mixing, weight=weights)
    return replace(network, weights=weights, mixing=mixing)


def _non_negative(network: Network, matrix: Array) -> None:
    if (matrix < 0).any():
        entry = _entry(network, matrix, np.argwhere(matrix < 0)[0])
        raise InputError(f"weights must be non-negative (a_lk >= 0), but {entry}.")


def _left_stochastic(network: Network, matrix: Array) -> None:
    sums = matrix.sum(axis=0)
    wrong = np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)
    if not len(wrong):
        return
    if np.allclose(matrix.sum(axis=1), 1, rtol=0, atol=SUM_TOLERANCE):
        fix = "Its rows do sum to 1: transpose it."
    elif np.allclose(sums, 1, rtol=0, atol=0.02):
        fix = "If the weights were rounded, write more digits, or fractions such as 1/3."
    else:
        fix = "Column k holds the weights that node k gives to itself and its neighbours."
    raise InputError(
        "the matrix must be left-stochastic (each column sums to 1), but the column of node "
        f"{network.names[wrong[0]]!r} sums to {sums[wrong[0]]:.8g}.\n{fix}"
    )


def _self_weights(network: Network, matrix: Array) -> None:
    own = matrix.diagonal()
    remainder = 1 - (matrix.sum(axis=0) - own)
    if len(wrong := np.flatnonzero(np.minimum(own, remainder) <= 0)):
        raise InputError(
            "each node must give itself a positive weight (a_kk > 0), but node "
            f"{network.names[wrong[0]]!r} keeps none.\nAverage the matrix with the identity."
        )


def _neighbours_only(network: Network, matrix: Array) -> None:
    stray = matrix != 0
    stray[tuple(network.arrows.T)] = False
    np.fill_diagonal(stray, False)
    if stray.any():
        lack = "does not hear it" if network.mixing else "they share no edge"
        raise InputError(
            "the weight must be zero between nodes that are not neighbours (a_lk = 0), but "
            f"{_entry(network, matrix, np.argwhere(stray)[0])} and {lack}.\n"
            "To take the graph from the matrix too, give the same file as graph.file."
        )


def _primitive(network: Network, matrix: Array) -> None:
    """With a positive diagonal, a matrix is primitive exactly when it is strongly connected."""
    group = numbered(network.nodes, np.argwhere(matrix), directed=True).components()
    if group.any():
        raise InputError(
            "the matrix must be primitive (each node's estimate reaches every other), but positive "
            f"weights do not lead both ways between nodes {network.names[0]!r} and "
            f"{network.names[int(np.argmax(group != group[0]))]!r}."
        )


def _entry(network: Network, matrix: Array, where: Ints) -> str:
    row, column = where
    giver, taker = network.names[column], network.names[row]
    return f"node {giver!r} gives {matrix[row, column]:g} to node {taker!r}"
