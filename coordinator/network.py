"""A connected graph with its combination weights, in compressed rows."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from peergrad.learning.arrays import Array, Ints
from peergrad.learning.errors import InputError

Name = int | str


@dataclass(frozen=True)
class Network:
    """Nodes are numbered from 0 in the order of `names`.

    Each edge appears as two links, one at each end. Node k's links are `span(k)`, ordered by
    neighbour. A link's weight is a_lk, what node k gives to neighbour l; the rest of 1 is its own.
    """

    names: list[Name]
    starts: Ints
    neighbours: Ints
    weights: Array
    positions: Array | None = None

    @property
    def nodes(self) -> int:
        return len(self.names)

    @property
    def edges(self) -> int:
        return len(self.neighbours) // 2

    @cached_property
    def degrees(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Ints:
        """The node at the near end of each link."""
        return np.repeat(np.arange(self.nodes), self.degrees)

    @cached_property
    def reverse(self) -> Ints:
        """For each link, the one at the other end of its edge."""
        return np.lexsort((self.owners, self.neighbours))

    @cached_property
    def symmetric(self) -> bool:
        return bool(np.allclose(self.weights, self.weights[self.reverse], rtol=0, atol=1e-12))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {str(name): number for number, name in enumerate(self.names)}

    def span(self, node: int) -> slice:
        return slice(int(self.starts[node]), int(self.starts[node + 1]))

    def number(self, name: Name) -> int:
        """Find a node by its name or, where nodes are named by words, by its position."""
        text = str(name)
        if text in self._numbers:
            return self._numbers[text]
        if isinstance(self.names[0], str) and text.isdecimal() and int(text) < self.nodes:
            return int(text)
        near = get_close_matches(text, self._numbers, n=1) if not text.isdecimal() else []
        hint = f"did you mean {near[0]!r}?" if near else f"the nodes run from {self._ends()}"
        raise InputError(f"there is no node {name!r}; {hint}")

    def _ends(self) -> str:
        return f"{self.names[0]!r} to {self.names[-1]!r}"
