"""The statistics of several nodes' rows, from those of each."""

from collections.abc import Mapping, Sequence

import numpy as np

from peergrad.base.errors import InputError
from peergrad.data.encoding.statistics import (
    ColumnStatistics,
    ImageStatistics,
    SparseStatistics,
    Statistics,
    merge_columns,
)
from peergrad.data.reading.rows import folded, listed, quoted


def merge(by_node: Mapping[str, Statistics]) -> Statistics:
    """The statistics of all the rows. The same mapping gives the same bits, in any order.

    Its keys name the nodes in a message, as in "node 3".
    """
    nodes = sorted(node for node, part in by_node.items() if part.rows)
    if not nodes:
        return Statistics()
    parts = _with_all_keys([by_node[node] for node in nodes])
    first = parts[0]
    for node, part in zip(nodes, parts, strict=True):
        if difference := _difference(first, part):
            raise InputError(
                f"The columns of {node} differ from those of {nodes[0]}: {difference}.\n"
                "Give every agent the same columns, or name them in data.columns."
            )
    by_name = [{folded(name): column for name, column in part.columns.items()} for part in parts]
    return Statistics(
        rows=sum(part.rows for part in parts),
        names=first.names,
        named=first.named,
        keyed=all(part.keyed for part in parts),
        label=first.label,
        columns={
            name: merge_columns([columns[folded(name)] for columns in by_name])
            for name in first.names
            if name in first.columns
        },
        sparse=first.sparse and _merge_sparse([part.sparse for part in parts if part.sparse]),
        images=first.images
        and ImageStatistics(
            shape=first.images.shape,
            pixels=merge_columns([part.images.pixels for part in parts if part.images]),
        ),
    )


def _with_all_keys(parts: list[Statistics]) -> list[Statistics]:
    """A key that a node's JSON objects have yet to hold is an empty column, if most are held."""
    names = {folded(name): name for part in parts for name in part.names}
    used = {folded(name) for part in parts for name in part.columns}

    def completed(part: Statistics) -> Statistics:
        own = set(map(folded, part.names))
        if not part.keyed or 2 * len(own) <= len(names) + 1:
            return part
        absent, empty = (
            [key for key in names if key not in own],
            ColumnStatistics(missing=part.rows),
        )
        columns = part.columns | {names[key]: empty for key in absent if key in used}
        every = [*part.names, *map(names.__getitem__, absent)]
        return part.model_copy(update={"names": every, "columns": columns})

    return [*map(completed, parts)]


def _difference(first: Statistics, other: Statistics) -> str | None:
    if (first.sparse and first.sparse.libsvm) != (other.sparse and other.sparse.libsvm):
        return "their files are of different formats"
    if (first.images and first.images.shape) != (other.images and other.images.shape):
        return "their images are not of one shape"
    if first.named != other.named:
        return "only one of them has a header"
    if len(first.names) != len(other.names) and not first.named:
        return f"{len(other.names)} columns against {len(first.names)}"
    for ours, theirs in ((first.names, other.names), (first.columns, other.columns)):
        if odd := set(map(folded, ours)) ^ set(map(folded, theirs)):
            return f"only one of them has {listed(sorted(odd))}"
    if folded(first.label) != folded(other.label):
        return f"the label is {quoted(other.label)} against {quoted(first.label)}"
    others = {folded(name): column for name, column in other.columns.items()}
    for name, column in first.columns.items():
        for one, two in ((column, others[folded(name)]), (others[folded(name)], column)):
            mixed = one.words and not one.numbers and two.number_tally is None and not two.words
            if mixed and not (one.is_time and two.is_time):
                return f"column {quoted(name)} holds text at one and numbers at the other"
    return None


def _merge_sparse(parts: Sequence[SparseStatistics]) -> SparseStatistics:
    width = max(part.width for part in parts)
    largest, squares = np.zeros(width), np.zeros(width)
    for part in parts:
        largest[part.indices] = np.maximum(largest[part.indices], part.largest)
        squares[part.indices] += part.squares
    used = np.flatnonzero(largest)
    return SparseStatistics(
        libsvm=parts[0].libsvm,
        width=width,
        rows_using_zero=sum(part.rows_using_zero for part in parts),
        indices=used.tolist(),
        largest=largest[used].tolist(),
        squares=squares[used].tolist(),
    )
