"""A graph: who is linked to whom, and then the same with its combination weights."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from peergrad.base.arrays import Array, Ints, Mask
from peergrad.base.errors import InputError
from peergrad.base.records import record
from peergrad.base.text import counted, listed, nearest
from peergrad.learning.mixing import Mixing

Name = int | str
MAX_NODES = 100_000
MAX_EDGES = 1_000_000
MAX_NAME_LENGTH = 200

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")  # longer ones would not fit a message's 64 bits


@record("Network")
class Network:
    """Nodes are numbered from 0 in the order of `names`.

    Each edge appears as two links, one at each end. Node k's links are `span(k)`, ordered by
    neighbour. A link's weight is a_lk, what node k gives to neighbour l; the rest of 1 is its own.

    A graph that is directed or that changes has a `mixing`. Its links are then all those that are
    ever on, in either direction, and `weights` holds their means over the phases.
    """

    names: list[Name]
    starts: Ints
    neighbours: Ints
    weights: Array
    positions: Array | None = None
    mixing: Mixing | None = None

    @classmethod
    def from_json(cls, content: Any) -> Self:
        """From the content of network.json, which has no weights and no phases."""
        names, edges = content["names"], np.array(content["edges"], dtype=np.int64).reshape(-1, 2)
        links = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0)
        if not names or (links.size and not 0 <= links.min() <= links.max() < len(names)):
            raise ValueError("its edges and names disagree")
        starts = links[:, 0].searchsorted(np.arange(len(names) + 1))
        positions = np.array(content["positions"], np.float64) if content.get("positions") else None
        network = cls(names, starts, links[:, 1], np.zeros(len(links)), positions)
        if not content.get("arrows"):
            return network
        senders, hearers = np.array(content["arrows"], dtype=np.int64).T
        heard = np.isin(links @ [len(names), 1], hearers * len(names) + senders).astype(float)
        every = np.arange(len(links))
        shares = heard[network.reverse], heard
        mixing = Mixing(len(links), np.array([0, len(links)]), every, network.weights, *shares)
        return replace(network, mixing=mixing)

    def to_json(self) -> dict[str, Any]:
        content = {"names": self.names, "edges": self.pairs, "positions": self.positions}
        if self.mixing:
            content["phases"] = self.mixing.phases
        return content | ({} if self.hears.all() else {"arrows": self.arrows})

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

    @property
    def pairs(self) -> Ints:
        """Each edge once, lower node first."""
        return np.column_stack([self.owners, self.neighbours])[self.owners < self.neighbours]

    @cached_property
    def reverse(self) -> Ints:
        """For each link, the one at the other end of its edge."""
        return np.lexsort((self.owners, self.neighbours))

    @cached_property
    def hears(self) -> Mask:
        """For each link, whether estimates ever come in on it."""
        return self.mixing.mean().hears if self.mixing else np.ones(len(self.neighbours), bool)

    @property
    def arrows(self) -> Ints:
        """Each direction that ever carries estimates: the sender, and then the hearer."""
        return np.column_stack([self.owners, self.neighbours])[self.hears[self.reverse]]

    @cached_property
    def symmetric(self) -> bool:
        """Whether a_lk = a_kl in every exchange."""
        weights, reverse = self.weights, self.reverse
        if mixing := self.mixing:
            phase = np.repeat(np.arange(mixing.phases), np.diff(mixing.starts))
            weights, reverse = mixing.weight, np.lexsort((reverse[mixing.link], phase))
        return bool(np.allclose(weights, weights[reverse], rtol=0, atol=1e-12))

    def mixing_of(self, node: int) -> Mixing | None:
        return self.mixing.part(self.span(node)) if self.mixing else None

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {str(name): number for number, name in enumerate(self.names)}

    @cached_property
    def _codes(self) -> Ints:
        return self.owners * self.nodes + self.neighbours

    def link(self, near: Ints, far: Ints) -> Ints:
        """The links between these nodes, which must be neighbours."""
        return self._codes.searchsorted(near * self.nodes + far)

    def span(self, node: int) -> slice:
        return slice(int(self.starts[node]), int(self.starts[node + 1]))

    def number(self, name: Name) -> int:
        found = self._numbers.get(str(name))
        return node_number(self.names, name) if found is None else found


@dataclass(frozen=True)
class Topology:
    """A graph. `pairs` holds each edge once, lower node first, in sorted order.

    If it is directed or changes, each of its `phases` lists arrows: a sender, and then a hearer.
    """

    names: list[Name]
    pairs: Ints
    positions: Array | None = None
    notes: tuple[str, ...] = ()
    phases: tuple[Ints, ...] = ()
    at_random: bool = False  # or else the phases come in turn

    @property
    def nodes(self) -> int:
        return len(self.names)

    @property
    def arrows(self) -> Ints:
        """Those of all phases. An edge with no direction is two."""
        return np.vstack(self.phases or [self.pairs, self.pairs[:, ::-1]])

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*notes, *self.notes))

    def components(self, connection: Literal["weak", "strong"] = "strong") -> Ints:
        """The number of each node's component: in a strong one, each node can reach each."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends = self.arrows if self.phases else self.pairs
        links = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(self.nodes, self.nodes))
        return connected_components(links.tocsr(), bool(self.phases), connection)[1].astype(
            np.int64
        )

    def connected(self, *, take_largest: bool) -> "Topology":
        """This graph if it is connected; otherwise its largest component, or a refusal."""
        component = self.components()
        sizes = np.bincount(component)
        if len(sizes) == 1:
            return self
        keep = component == sizes.argmax()
        if not take_largest and not self.components("weak").any():
            raise InputError(self._one_way_only(component))
        if not take_largest:
            outside = [self.names[node] for node in np.flatnonzero(~keep)]
            raise InputError(
                f"the graph is not connected: its {len(sizes):,} components have "
                f"{_sizes_in_words(sizes)} nodes.\nOutside the largest: {some(outside)}.\n"
                "Join them, or set graph.largest_component = true to keep only the largest."
                + "".join(f"\nNote: {note}." for note in self.notes)
            )
        note = f"kept the largest of {len(sizes):,} components: {sizes.max():,} of "

        def within(ends: Ints) -> Ints:
            return np.asarray((np.cumsum(keep) - 1)[ends[keep[ends].all(axis=1)]])

        return Topology(
            [name for name, kept in zip(self.names, keep, strict=True) if kept],
            within(self.pairs),
            None if self.positions is None else self.positions[keep],
            (*self.notes, note + counted(self.nodes, "node")),
            tuple(map(within, self.phases)),
            self.at_random,
        )

    def _one_way_only(self, component: Ints) -> str:
        arrows = self.arrows
        sender, hearer = next(iter(arrows[component[arrows[:, 0]] != component[arrows[:, 1]]]))
        return (
            f"the graph is not strongly connected: node {self.names[sender]!r} sends to node "
            f"{self.names[hearer]!r}, but no path leads back. Its parts have "
            f"{_sizes_in_words(np.bincount(component))} nodes.\n"
            "Add links, set graph.largest_component = true to keep only the largest part, or "
            "leave out graph.directed to use each link both ways."
        )


def node_number(names: Sequence[Name], name: Name) -> int:
    """Find a node by its name or, where nodes are named by words, by its position."""
    text, texts = str(name), [*map(str, names)]
    if text in texts:
        return texts.index(text)
    if isinstance(names[0], str) and text.isdecimal() and int(text) < len(names):
        return int(text)
    near = None if text.isdecimal() else nearest(text, texts)
    hint = (
        f"did you mean {near!r}?" if near else f"the nodes run from {names[0]!r} to {names[-1]!r}"
    )
    raise InputError(f"there is no node {name!r}; {hint}")


def numbered(
    nodes: int, ends: ArrayLike, positions: Array | None = None, *, directed: bool = False
) -> Topology:
    """Nodes 0, 1, ... with an edge, or an arrow, for each pair of distinct `ends`."""
    pairs = np.asarray(ends, dtype=np.int64).reshape(-1, 2)
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    codes = np.unique((low * nodes + high)[low != high])
    check_size(nodes, len(codes))
    topology = Topology(list(range(nodes)), np.column_stack(np.divmod(codes, nodes)), positions)
    if not directed:
        return topology
    codes = np.unique((pairs @ [nodes, 1])[low != high])
    return replace(topology, phases=(np.column_stack(np.divmod(codes, nodes)),))


def named(
    names: Sequence[Name],
    ends: ArrayLike,
    positions: Array | None = None,
    *,
    directed: bool = False,
) -> Topology:
    """A user's graph, with notes on what was merged. `ends` holds indices into `names`.

    Names that are all integers are put in numeric order. Any others keep the order given.
    """
    check_size(len(names), 0)
    spelled = _spelled(names)
    order = np.arange(len(names)) if isinstance(spelled[0], str) else np.argsort(spelled)
    pairs = np.argsort(order)[np.asarray(ends, dtype=np.int64).reshape(-1, 2)]
    positions = None if positions is None else positions[order]
    topology = numbered(len(names), pairs, positions, directed=directed)
    return replace(
        topology, names=[spelled[node] for node in order], notes=_merge_notes(pairs, topology)
    )


def within_radius(points: Array, radius: float) -> Ints:
    """The pairs of points at most `radius` apart."""
    from scipy.spatial import KDTree

    check_size(len(points), 0)
    reach = radius * (1 + 1e-12)  # so that rounding cannot drop a pair exactly `radius` apart
    # Counting a slice at a time stops early when a huge radius links everything.
    tree, links = KDTree(points), 0
    for start in range(0, len(points), 256):
        near = tree.query_ball_point(points[start : start + 256], reach, return_length=True)
        links += int(np.sum(near - 1))
        if links > 2 * MAX_EDGES:
            raise InputError(f"graph.radius = {radius:g} gives over {MAX_EDGES:,} edges; lower it.")
    return tree.query_pairs(reach, output_type="ndarray").astype(np.int64)


def check_size(nodes: int, edges: float) -> None:
    if nodes == 0:
        raise InputError("the graph has no nodes.")
    if nodes > MAX_NODES or edges > MAX_EDGES:
        size = counted(nodes, "node") if nodes > MAX_NODES else counted(round(edges), "edge")
        raise InputError(
            f"the graph is too large, with {size}: "
            f"the limits are {MAX_NODES:,} nodes and {MAX_EDGES:,} edges."
        )


def is_integer(name: Name) -> bool:
    return _INTEGER.fullmatch(str(name)) is not None


def some(names: Sequence[Name], shown: int = 5) -> str:
    """The first few names, quoted so that control characters are harmless."""
    first = ", ".join(repr(name) for name in names[:shown])
    return first + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def _spelled(names: Sequence[Name]) -> list[Name]:
    """All integers or all text, and no two alike."""
    texts = [str(name) for name in names]
    if len(longest := max(texts, key=len)) > MAX_NAME_LENGTH:
        raise InputError(
            f"the node name {longest[:30]!r}... is longer than {MAX_NAME_LENGTH} characters."
        )
    spelled: list[Name] = [*map(int, texts)] if all(map(is_integer, texts)) else [*texts]
    name, uses = Counter(spelled).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{uses} nodes are named {name!r}; give each a name of its own.")
    return spelled


def _merge_notes(pairs: Ints, merged: Topology) -> tuple[str, ...]:
    loops = pairs[:, 0] == pairs[:, 1]
    arrows = len(np.unique(pairs[~loops, 0] * merged.nodes + pairs[~loops, 1]))
    # Listing every edge from both ends is a convention, not a repeat.
    expected = arrows if merged.phases or arrows == 2 * len(merged.pairs) else len(merged.pairs)
    repeats = int(np.sum(~loops)) - expected
    notes = [f"merged {counted(repeats, 'repeated edge')}"] if repeats else []
    if loops.any():
        notes.append(f"dropped {counted(int(loops.sum()), 'self-loop')}")
    return tuple(notes)


def _sizes_in_words(sizes: Ints, shown: int = 8) -> str:
    counts = sorted(Counter(sizes.tolist()).items(), reverse=True)
    words: list[str] = []
    for size, times in counts[:shown]:
        words += [f"{size:,}"] * times if times <= 3 else [f"{size:,} ({times:,} times)"]
    if len(counts) > shown:
        words.append("fewer")
    return listed(words, "and")
