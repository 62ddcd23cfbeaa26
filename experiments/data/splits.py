"""Which node gets which rows. Every row goes to one node, and every node gets a row."""

from collections.abc import Sequence

import numpy as np

from peergrad.experiments.data.cells import folded
from peergrad.learning.arrays import Array, Ints
from peergrad.learning.errors import InputError

REGRESSION_STRATA = 10


def iid(rng: np.random.Generator, rows: int, nodes: int) -> list[Ints]:
    return np.array_split(rng.permutation(rows), nodes)


def by_label(rng: np.random.Generator, targets: Array, nodes: int) -> list[Ints]:
    """Equal shards of the rows in the order of their labels, each shuffled."""
    shuffled = rng.permutation(len(targets))
    ordered = shuffled[np.argsort(targets[shuffled], kind="stable")]
    return [rng.permutation(shard) for shard in np.array_split(ordered, nodes)]


def dirichlet(rng: np.random.Generator, strata: Ints, nodes: int, alpha: float) -> list[Ints]:
    """Each stratum is shared out in proportions drawn from Dirichlet(alpha, ..., alpha)."""
    owner = np.empty(len(strata), dtype=np.int64)
    for rows in _grouped(rng, strata, int(strata.max()) + 1):
        counts = rng.multinomial(len(rows), rng.dirichlet(np.full(nodes, alpha)))
        owner[rows] = np.repeat(np.arange(nodes), counts)
    # A small alpha leaves nodes empty: each takes one row that another node can spare.
    shards = _grouped(rng, owner, nodes)
    empty = [node for node, shard in enumerate(shards) if not len(shard)]
    spare = np.concatenate([shard[1:] for shard in shards])
    owner[rng.choice(spare, len(empty), replace=False)] = empty
    return _grouped(rng, owner, nodes)


def strata(targets: Array, continuous: bool) -> Ints:
    """The class of each row, or its decile for a continuous target."""
    if continuous:
        edges = np.quantile(targets, np.arange(1, REGRESSION_STRATA) / REGRESSION_STRATA)
        return np.searchsorted(edges, targets)
    return np.unique(targets, return_inverse=True)[1]


def by_owner(
    rng: np.random.Generator, owner_of_row: Ints, owners: Sequence[str], names: Sequence[str]
) -> list[Ints]:
    """An owner goes to the node of its name; those without one fill the other nodes in order."""
    if len(owners) != len(names):
        raise InputError(
            f"The column data.by names {len(owners)} owners ({', '.join(map(repr, owners[:5]))}"
            f"{', ...' * (len(owners) > 5)}), but the graph has {len(names)} nodes.\n"
            f"Use a graph of {len(owners)} nodes, or another split."
        )
    numbers = {folded(owner): number for number, owner in enumerate(owners)}
    matches = [numbers.pop(folded(str(name)), None) for name in names]
    if None in matches and all(str(name) == str(node) for node, name in enumerate(names)):
        # Sites 1 to 8 on nodes 0 to 7 keep their order: such a partial match is an accident.
        matches = [None] * len(names)
    unmatched = iter(sorted(set(range(len(owners))) - set(matches)))
    shards = _grouped(rng, owner_of_row, len(owners))
    return [shards[next(unmatched) if match is None else match] for match in matches]


def _grouped(rng: np.random.Generator, group_of_row: Ints, groups: int) -> list[Ints]:
    """The rows of each group, shuffled."""
    shuffled = rng.permutation(len(group_of_row))
    ordered = shuffled[np.argsort(group_of_row[shuffled], kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(group_of_row, minlength=groups))[:-1])
