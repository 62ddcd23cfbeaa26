"""Graphs by name: fixed shapes, and random ones conditioned on being connected."""

from collections.abc import Callable
from functools import partial
from math import isqrt, log, pi, sqrt

import numpy as np
from numpy.random import Generator

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError
from peergrad.graphs.network import Topology, check_size, numbered, within_radius
from peergrad.learning.randomness import Purpose, generator

_PROBE_WORK = 2_000_000  # nodes and edges drawn before a setting is called too sparse
_PROBE_DRAWS = (8, 400)  # at least, at most
_DRAWS = 100_000  # a setting that passed the probe needs a few hundred at worst


def circle(points: int) -> Array:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def ring(nodes: int, *, directed: bool = False) -> Topology:
    node = np.arange(nodes)
    return numbered(
        nodes, np.column_stack([node, np.roll(node, -1)]), circle(nodes), directed=directed
    )


def exponential_hops(nodes: int) -> list[Ints]:
    """The arrows from each node k to k + 1, those to k + 2, those to k + 4, and so on."""
    node, hops = np.arange(nodes), range((nodes - 1).bit_length())
    return [np.column_stack([node, (node + 2**hop) % nodes]) for hop in hops]


def exponential(nodes: int) -> Topology:
    return numbered(nodes, exponential_hops(nodes), circle(nodes), directed=True)


def path(nodes: int) -> Topology:
    node = np.arange(nodes)
    # Drawn as a ring with a gap, since a line would waste the drawing's height.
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
    "exponential": exponential,
}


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
        self._draw_any = partial(_MODELS[kind], nodes=nodes, **settings)
        self._probe()

    def draw(self, seed: int, trial: int) -> Topology:
        rng = generator(seed, trial, Purpose.GRAPH)
        for _ in range(_DRAWS):
            topology = self._draw_any(rng)
            if not topology.components().any():
                return topology
        raise self._too_sparse()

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
