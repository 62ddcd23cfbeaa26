"""Who is linked to whom, before any weights: what generators and readers produce."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from peergrad.coordinator.network import Name
from peergrad.learning.arrays import Array, Ints
from peergrad.learning.errors import InputError

MAX_NODES = 100_000
MAX_EDGES = 1_000_000
MAX_NAME_LENGTH = 200

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")  # longer ones would not fit a message's 64 bits


@dataclass(frozen=True)
class Topology:
    """An undirected graph. `pairs` holds each edge once, lower node first, in sorted order."""

    names: list[Name]
    pairs: Ints
    positions: Array | None = None
    notes: tuple[str, ...] = ()

    @property
    def nodes(self) -> int:
        return len(self.names)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*notes, *self.notes))

    def components(self) -> Ints:
        """The number of each node's component."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends = (self.pairs[:, 0], self.pairs[:, 1])
        links = coo_array((np.ones(len(self.pairs)), ends), shape=(self.nodes, self.nodes))
        return connected_components(links.tocsr(), directed=False)[1].astype(np.int64)

    def connected(self, *, take_largest: bool) -> "Topology":
        """This graph if it is connected; otherwise its largest component, or a refusal."""
        component = self.components()
        sizes = np.bincount(component)
        if len(sizes) == 1:
            return self
        keep = component == sizes.argmax()
        if not take_largest:
            outside = [self.names[node] for node in np.flatnonzero(~keep)]
            raise InputError(
                f"the graph is not connected: its {len(sizes):,} components have "
                f"{_sizes_in_words(sizes)} nodes.\nOutside the largest: {some(outside)}.\n"
                "Join them, or set graph.largest_component = true to keep only the largest."
                + "".join(f"\nNote: {note}." for note in self.notes)
            )
        note = f"kept the largest of {len(sizes):,} components: {sizes.max():,} of "
        return Topology(
            [name for name, kept in zip(self.names, keep, strict=True) if kept],
            (np.cumsum(keep) - 1)[self.pairs[keep[self.pairs[:, 0]]]],
            None if self.positions is None else self.positions[keep],
            (*self.notes, note + counted(self.nodes, "node")),
        )


def numbered(nodes: int, ends: ArrayLike, positions: Array | None = None) -> Topology:
    """Nodes 0, 1, ... with an edge for each pair of distinct `ends`."""
    pairs = np.asarray(ends, dtype=np.int64).reshape(-1, 2)
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    codes = np.unique((low * nodes + high)[low != high])
    check_size(nodes, len(codes))
    return Topology(list(range(nodes)), np.column_stack(np.divmod(codes, nodes)), positions)


def named(names: Sequence[Name], ends: ArrayLike, positions: Array | None = None) -> Topology:
    """A user's graph, with notes on what was merged. `ends` holds indices into `names`.

    Names that are all integers are put in numeric order. Any others keep the order given.
    """
    check_size(len(names), 0)
    spelled = _spelled(names)
    order = np.arange(len(names)) if isinstance(spelled[0], str) else np.argsort(spelled)
    pairs = np.argsort(order)[np.asarray(ends, dtype=np.int64).reshape(-1, 2)]
    topology = numbered(len(names), pairs, None if positions is None else positions[order])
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[Name], shown: int = 5) -> str:
    """The first few names, quoted so that control characters are harmless."""
    listed = ", ".join(repr(name) for name in names[:shown])
    return listed + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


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
    expected = arrows if arrows == 2 * len(merged.pairs) else len(merged.pairs)
    repeats = int(np.sum(~loops)) - expected
    notes = [f"merged {counted(repeats, 'repeated edge')}"] if repeats else []
    if loops.any():
        notes.append(f"dropped {counted(int(loops.sum()), 'self-loop')}")
    return tuple(notes)


def _sizes_in_words(sizes: Ints, shown: int = 8) -> str:
    tally = sorted(Counter(sizes.tolist()).items(), reverse=True)
    words: list[str] = []
    for size, times in tally[:shown]:
        words += [f"{size:,}"] * times if times <= 3 else [f"{size:,} ({times:,} times)"]
    if len(tally) > shown:
        words.append("fewer")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
