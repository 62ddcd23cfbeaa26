"""Random graphs, conditioned on being connected: a draw that falls apart is thrown away."""

from collections.abc import Callable
from math import log, pi, sqrt

import numpy as np
from numpy.random import Generator

from peergrad.coordinator.shapes import circle, complete, ring
from peergrad.coordinator.topology import Topology, check_size, numbered, within_radius
from peergrad.learning.errors import InputError
from peergrad.learning.randomness import Purpose, generator

_PROBE_WORK = 2_000_000  # nodes and edges drawn before a setting is called too sparse
_PROBE_DRAWS = (8, 400)  # at least, at most
_DRAWS = 100_000  # a setting that passed the probe needs a few hundred at worst


def erdos_renyi(rng: Generator, nodes: int, p: float) -> Topology:
    """Each pair is linked with probability p. Takes time in the edges, not in the pairs."""
    possible = nodes * (nodes - 1) // 2
    check_size(nodes, possible * p)
    chosen = rng.choice(possible, rng.binomial(possible, p), replace=False, shuffle=False)
    pairs_before = np.cumsum(np.arange(nodes)) - np.arange(nodes)
    high = np.searchsorted(pairs_before, chosen, side="right") - 1
    return numbered(nodes, np.column_stack([chosen - pairs_before[high], high]))


def regular(rng: Generator, nodes: int, degree: int) -> Topology:
    import networkx as nx

    if degree >= nodes or nodes * degree % 2 or degree < min(2, nodes - 1):
        raise InputError(
            f"no connected graph has {nodes} nodes of degree {degree}: graph.degree must be "
            "at least 2 and below graph.nodes, and one of the two must be even."
        )
    check_size(nodes, nodes * degree // 2)
    if degree == 2:  # the only connected one is a ring, which a plain draw seldom hits
        return numbered(nodes, rng.permutation(nodes)[ring(nodes).pairs])
    seed = int(rng.integers(2**63))
    if 2 * degree > nodes:  # pairing the stubs of a dense graph hardly ever succeeds
        graph = nx.complement(nx.random_regular_graph(nodes - 1 - degree, nodes, seed))
    else:
        graph = nx.random_regular_graph(degree, nodes, seed)
    return numbered(nodes, list(graph.edges))


def small_world(rng: Generator, nodes: int, degree: int, p: float) -> Topology:
    """Watts and Strogatz: a ring of `degree` nearest neighbours, each edge moved with chance p."""
    import networkx as nx

    if degree == nodes - 1:
        return complete(nodes)
    if degree % 2 or not 2 <= degree < nodes:
        raise InputError(
            f"graph.degree = {degree} does not suit a small-world graph of {nodes} nodes: "
            "it must be even, at least 2 and below graph.nodes."
        )
    check_size(nodes, nodes * degree // 2)
    graph = nx.watts_strogatz_graph(nodes, degree, p, int(rng.integers(2**63)))
    return numbered(nodes, list(graph.edges), circle(nodes))


def geometric(rng: Generator, nodes: int, radius: float) -> Topology:
    """Points in the unit square, linked when at most `radius` apart."""
    points = rng.random((nodes, 2))
    return numbered(nodes, within_radius(points, radius), points)


_MODELS: dict[str, Callable[..., Topology]] = {
    "random": erdos_renyi,
    "regular": regular,
    "small-world": small_world,
    "geometric": geometric,
}


def default_settings(kind: str, nodes: int) -> dict[str, float]:
    """The keys that a kind takes, with values at which most draws are connected."""
    share = 2 * log(max(nodes, 2)) / nodes  # twice the share of pairs at which graphs connect
    degree = min(4, nodes - 1)
    settings: dict[str, dict[str, float]] = {
        "random": {"p": float(f"{min(share, 1):.2g}")},
        "regular": {"degree": degree},
        "small-world": {"degree": degree, "p": 0.1},
        "geometric": {"radius": float(f"{1.2 * sqrt(share / pi):.2g}")},
    }
    return settings.get(kind, {})


class RandomGraph:
    """Refuses a setting that is hardly ever connected now, so that no late trial fails on it."""

    def __init__(self, kind: str, nodes: int, settings: dict[str, float]) -> None:
        self._kind, self._nodes, self._settings = kind, nodes, settings
        self._probe()

    def draw(self, seed: int, trial: int) -> Topology:
        rng = generator(seed, trial, Purpose.GRAPH)
        for _ in range(_DRAWS):
            topology = self._draw_any(rng)
            if not topology.components().any():
                return topology
        raise self._too_sparse()

    def _draw_any(self, rng: Generator) -> Topology:
        return _MODELS[self._kind](rng, self._nodes, **self._settings)

    def _probe(self) -> None:
        rng = generator(0, 0, Purpose.GRAPH, 0)  # fixed: the verdict must not depend on the seed
        fewest, most = _PROBE_DRAWS
        work = 0
        for draws in range(1, most + 1):
            topology = self._draw_any(rng)
            if not topology.components().any():
                return
            work += topology.nodes + len(topology.pairs)
            if draws >= fewest and work > _PROBE_WORK:
                break
        raise self._too_sparse()

    def _too_sparse(self) -> InputError:
        key, enough = next(iter(default_settings(self._kind, self._nodes).items()))
        return InputError(
            f"a {self._kind} graph of {self._nodes:,} nodes with {key} = {self._settings[key]:g} "
            f"is almost never connected.\nRaise graph.{key}; {enough:g} is enough."
        )
