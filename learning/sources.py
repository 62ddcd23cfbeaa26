"""Where a node's samples come from. A sample is addressed by node and index, in every engine."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from peergrad.learning.arrays import Array, Ints, Matrix
from peergrad.learning.model import Samples
from peergrad.learning.randomness import Purpose, generator

BLOCK_NUMBERS = 16_384
MAX_BLOCK_SAMPLES = 64
SHUFFLED_AT_ONCE = 256  # rows; part of what a seed means


def block_length(numbers_per_sample: int) -> int:
    """Samples are drawn this many at a time. It is part of what a seed means."""
    return max(1, min(MAX_BLOCK_SAMPLES, BLOCK_NUMBERS // numbers_per_sample))


def rotated(vectors: Array, angle: float | Array) -> Array:
    """Turn vectors in the plane of their first and last coordinates: this is concept drift."""
    turned = vectors.copy()
    first, last = vectors[..., 0], vectors[..., -1]
    turned[..., 0] = np.cos(angle) * first - np.sin(angle) * last
    turned[..., -1] = np.sin(angle) * first + np.cos(angle) * last
    return turned


@dataclass(frozen=True)
class GaussianClasses:
    """y = ±1 and h = separation · y e₁ + offset · e₂ + N(0, I)."""

    dim: int
    separation: float
    offset: float = 0.0
    positive_nodes: int | None = None  # the sorted split: nodes below this see y = +1 only
    drift: float = 0.0  # radians a sample

    rows_per_sample = 1

    @property
    def mean_square_norm(self) -> float:
        return self.dim + self.separation**2 + self.offset**2

    def draw(self, rng: np.random.Generator, node: int, count: int) -> Samples:
        features = rng.standard_normal((count, 1, self.dim))
        if self.positive_nodes is None:
            targets = np.where(rng.random((count, 1)) < 0.5, 1.0, -1.0)
        else:
            targets = np.full((count, 1), 1.0 if node < self.positive_nodes else -1.0)
        features[..., 0] += self.separation * targets
        if self.offset:
            features[..., 1] += self.offset
        return Samples(features, targets)


@dataclass(frozen=True)
class LinearSignal:
    """y = H x + noise with x = 1, and a fresh H for every sample."""

    dim: int = 6
    rows_per_sample: int = 11
    noise_variance: float = 4.0
    regressors: Literal["gaussian", "poster"] = "gaussian"
    drift: float = 0.0  # radians a sample

    @property
    def poster_matrix(self) -> Array:
        """Columns u^j with u_k = 10^−k: the same for every sample, and nearly singular."""
        exponents = np.outer(np.arange(1, self.rows_per_sample + 1), np.arange(1, self.dim + 1))
        return np.power(10.0, -exponents)

    @property
    def second_moment(self) -> Array:
        """E[H'H]"""
        if self.regressors == "poster":
            return self.poster_matrix.T @ self.poster_matrix
        return np.eye(self.dim)

    @property
    def mean_square_norm(self) -> float:
        return float((self.poster_matrix**2).sum() if self.regressors == "poster" else self.dim)

    def draw(self, rng: np.random.Generator, node: int, count: int) -> Samples:
        shape = (count, self.rows_per_sample, self.dim)
        if self.regressors == "poster":
            features = np.broadcast_to(self.poster_matrix, shape).copy()
        else:
            features = rng.standard_normal(shape) / np.sqrt(self.rows_per_sample)
        noise = np.sqrt(self.noise_variance) * rng.standard_normal(shape[:2])
        return Samples(features, features.sum(axis=-1) + noise)


Generated = GaussianClasses | LinearSignal


@dataclass(frozen=True)
class Table:
    """Encoded rows, dense or sparse, with their targets."""

    features: Matrix
    targets: Array

    rows_per_sample = 1

    @property
    def dim(self) -> int:
        return int(self.features.shape[1])

    @property
    def mean_square_norm(self) -> float:
        values = self.features if isinstance(self.features, np.ndarray) else self.features.data
        return float(np.vdot(values, values)) / len(self.targets)

    def subset(self, rows: Ints | slice) -> "Table":
        return Table(self.features[rows], self.targets[rows])

    def dense(self, rows: Ints | slice) -> Array:
        chosen = self.features[rows]
        return chosen if isinstance(chosen, np.ndarray) else chosen.toarray()


Source = Generated | Table


@dataclass
class Feed:
    """One node's endless sequence of samples, in blocks that can be drawn in any order.

    A table's `shard` is read in its dealt order first, and reshuffled for each further pass.
    Without a `shard`, the whole table is the node's.
    """

    source: Source
    seed: int
    trial: int
    node: int
    shard: Ints | None = None
    _order: tuple[int, Ints] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def block_length(self) -> int:
        return block_length(self.source.dim * self.source.rows_per_sample)

    def block(self, number: int) -> Samples:
        """Block `number`: features (block_length, rows_per_sample, M), and their targets."""
        source, length = self.source, self.block_length
        if isinstance(source, Table):
            rows = self.rows(number * length, (number + 1) * length)
            return Samples(source.dense(rows)[:, None, :], source.targets[rows][:, None])
        rng = generator(self.seed, self.trial, Purpose.SAMPLES, self.node, number)
        features, targets = source.draw(rng, self.node, length)
        if source.drift:
            indices = np.arange(number * length, (number + 1) * length, dtype=np.float64)
            features = rotated(features, source.drift * indices[:, None])
        return Samples(features, targets)

    def take(self, start: int, stop: int) -> Samples:
        """Samples `start` to `stop`, shaped like a block."""
        length = self.block_length
        first = start // length
        blocks = [self.block(number) for number in range(first, (stop - 1) // length + 1)]
        whole = blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks, strict=True))
        features, targets = whole
        wanted = slice(start - first * length, stop - first * length)
        return Samples(features[wanted], targets[wanted])

    def rows(self, start: int, stop: int) -> Ints:
        """Which rows of the table samples `start` to `stop` are."""
        assert isinstance(self.source, Table)
        size = len(self.source.targets if self.shard is None else self.shard)
        passes = max(1, SHUFFLED_AT_ONCE // size)
        span = passes * size
        places = np.concatenate(
            [
                self._shuffled(lap, passes, size)[max(start - lap * span, 0) : stop - lap * span]
                for lap in range(start // span, (stop - 1) // span + 1)
            ]
        )
        return places if self.shard is None else self.shard[places]

    def _shuffled(self, lap: int, passes: int, size: int) -> Ints:
        """The order of a lap: one pass, or several of a tiny shard."""
        if self._order is None or self._order[0] != lap:
            rng = generator(self.seed, self.trial, Purpose.RESHUFFLE, self.node, lap)
            order = rng.permuted(np.tile(np.arange(size), (passes, 1)), axis=1)
            if not lap:
                order[0] = np.arange(size)
            self._order = lap, order.ravel()
        return self._order[1]
