"""A node's links: their weights, and the ways between a node's values and theirs.

A value on the links has shape (links, width). Wherever it is the same on all of them it may be a
scalar, or in an agent the node's own vector, so every method here broadcasts what it is given.
"""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from peergrad.base.arrays import Array, Ints, Mask
from peergrad.learning.mixing import LinksOn, Mixing
from peergrad.learning.randomness import Keys, Purpose, keys_of

Drawer = Literal["node", "link", "network"]
_FLOAT32 = np.dtype(np.float32)


def like(vectors: Any, factor: Any) -> Any:
    """Counts and weights are float64. As a `factor`, one would widen float32 `vectors` too."""
    narrow = type(vectors) is np.ndarray and vectors.dtype is _FLOAT32
    return np.float32(factor) if narrow else factor


class Position(NamedTuple):
    """Where links stand in a run: those of one node, or those of every node of some trials."""

    nodes: int
    node: int | Ints  # its number within its trial, for each node
    neighbours: Ints  # likewise, for each link
    seed: int = 0
    trials: Sequence[int] = (0,)
    mixings: Sequence[Mixing] = ()  # for each trial, if the graph is directed or changes


class Links(SimpleNamespace):
    """One node's links: the state that the algorithm declares for them, and these values."""

    #: What this node gives to each neighbour's value. The rest of 1 is its own.
    weight: Array
    #: +1 where this node has the lower number of the two, otherwise −1.
    sign: Array
    #: The largest eigenvalue of the graph's Laplacian, if the algorithm asks for it.
    laplacian_radius: float
    nodes: int
    neighbour: Array  # its number
    #: Whether the link carries estimates each way in this round, and for a node how many do.
    incoming: Any
    outgoing: Any
    in_degree: Any
    out_degree: Any

    def __init__(
        self, weight: Array, sign: Array, laplacian_radius: float, position: Position | None = None
    ) -> None:
        self._position = position = position or Position(len(sign) + 1, 0, np.arange(len(sign)) + 1)
        super().__init__(
            sign=sign[:, None],
            laplacian_radius=laplacian_radius,
            nodes=position.nodes,
            neighbour=position.neighbours.astype(np.float64)[:, None],
        )
        self._ones = np.ones(len(weight))
        #: The links that the engine is to use in this round. None for all, both ways.
        self._on: LinksOn | None = None
        self._changes = any(mixing.changes for mixing in position.mixings)
        if position.mixings:
            self._switch(1)
        else:
            self._connect(weight, np.True_, np.True_)

    def __copy__(self) -> "Links":
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def spread(self, values: Any) -> Any:
        """A node's value, on each of its links."""
        return values

    def total(self, values: Any) -> Array:
        """The sum over each node's links."""
        if type(values) is not np.ndarray or values.ndim != 2:
            values = self._on_each(values)
        if values.dtype is _FLOAT32:  # link by link, so that all engines round alike
            return values.sum(axis=0)  # type: ignore[no-any-return]
        return self._ones.dot(values)  # type: ignore[no-any-return]

    def mix(self, own: Any, theirs: Any, heard: Any) -> Array:
        """The weighted mean of a node's value and its neighbours'. It keeps an unheard weight."""
        if heard is np.True_ and np.ndim(theirs) == 2 and theirs.dtype is not _FLOAT32:
            return self._weighted_total(theirs) + self._own_weight * own  # type: ignore[no-any-return]
        weight = self.weight * heard
        kept = like(own, 1.0 - self.total(weight))
        return kept * own + self.total(like(theirs, weight) * theirs)  # type: ignore[no-any-return]

    def rank(self, values: Any, among: Any = True) -> Array:
        """Each value's place among those on its node's links, from 0, in each column apart.

        Of two equal values, the lower-numbered neighbour's comes first. Links that are not `among`
        those to be ranked come last.
        """
        values = self._on_each(np.where(among, values, np.inf))
        ranks = np.empty(values.shape)
        for rows in self._by_degree:
            ranks[rows] = values[rows].argsort(axis=1, kind="stable").argsort(axis=1)
        return ranks

    def largest(self, values: Any, count: Any, among: Any = True) -> Mask:
        """Which links hold their node's `count` largest values."""
        ranks = self.rank(np.negative(values, dtype=np.float64), among)
        return np.logical_and(among, ranks < self.spread(count))  # type: ignore[no-any-return]

    def trimmed_mean(self, own: Any, theirs: Any, heard: Any, trim: Any) -> Array:
        """The mean of a node's value and those heard, less their `trim` lowest and highest."""
        ranks, trim = self.rank(theirs, heard), self.spread(trim)
        kept = (trim <= ranks) & (ranks < self.spread(self.total(heard)) - trim)
        return (own + self.total(kept * theirs)) / (1.0 + self.total(kept))  # type: ignore[no-any-return]

    def median(self, own: Any, theirs: Any, heard: Any) -> Array:
        """The median of a node's value and those heard, in each column apart."""
        above, middle = theirs >= self.spread(own), self.total(heard) / 2
        central = abs(self.rank(theirs, heard) + above - self.spread(middle)) <= 0.5
        central = np.logical_and(central, heard)
        own_is_central = abs(self.total(np.logical_and(heard, ~above)) - middle) <= 0.5
        total = own_is_central * own + self.total(central * theirs)
        return total / (own_is_central + self.total(central))  # type: ignore[no-any-return]

    def _on_each(self, values: Any) -> Array:
        values = np.asarray(values, dtype=np.float64)
        return np.broadcast_to(values, (len(self._ones), values.shape[-1] if values.ndim else 1))

    @cached_property
    def _by_degree(self) -> list[Ints]:
        """For each degree, the links of the nodes that have it: (nodes, degree)."""
        return [np.arange(len(self._ones))[None]]

    def _weighted_total(self, values: Array) -> Array:
        return self._weight_row.dot(values)  # type: ignore[no-any-return]

    def _switch(self, exchange: int) -> None:
        """Take the links that are on in this exchange."""
        position = self._position
        trials = zip(position.mixings, position.trials, strict=True)
        each = [mixing.at(exchange, position.seed, trial) for mixing, trial in trials]
        self._on = on = LinksOn(*map(np.concatenate, zip(*each, strict=True)))
        self._connect(on.weight, on.hears[:, None], on.sends[:, None])

    def _connect(self, weight: Array, incoming: Any, outgoing: Any) -> None:
        self._weight_row, self.weight = weight, weight[:, None]
        self._own_weight = _scalar_if_even(1.0 - self.total(self.weight))
        self.incoming, self.outgoing = incoming, outgoing
        self.in_degree, self.out_degree = self.total(incoming), self.total(outgoing)

    @cached_property
    def _keys(self) -> dict[Drawer, Keys]:
        """What the draws of each node or link start from."""
        nodes, node, far, seed, trials, _ = self._position
        trial = np.repeat(trials, nodes) if np.ndim(node) else trials[0]
        near = self.spread(node)
        places: dict[Drawer, tuple[Any, ...]] = {
            "node": (trial, 0, node),
            "link": (self.spread(trial), 1, np.minimum(near, far), np.maximum(near, far)),
            "network": (trial, 2),
        }
        keys = {of: keys_of(seed, Purpose.ALGORITHM, *place) for of, place in places.items()}
        return keys if np.ndim(node) else keys | {of: keys[of][0] for of in ("node", "network")}


def _scalar_if_even(values: Array) -> Any:
    """NumPy takes twice as long to broadcast a column as a scalar."""
    even = values.size and abs(values - values.flat[0]).max() <= 1e-15
    return values.flat[0] if even else values
