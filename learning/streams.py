"""From samples to steps: what each step of each node consumes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peergrad.learning.arrays import Array, Ints
from peergrad.learning.model import Samples
from peergrad.learning.sources import Feed, Source


class Stream:
    """The steps of some nodes, side by side. Step s, from 0, takes samples s·B to (s + 1)·B.

    With a `window`, a step also sees the samples of the `window` − 1 steps before it.
    """

    def __init__(self, feeds: Sequence[Feed], batch_size: int = 1, window: int = 1) -> None:
        self._feeds = feeds
        self._batch_size = batch_size
        self._window = window
        self._length = feeds[0].block_length
        self._rows = feeds[0].source.rows_per_sample
        self._start = self._stop = 0
        self._features = np.empty((len(feeds), 0, feeds[0].source.dim))
        self._targets = np.empty((len(feeds), 0))

    def step(self, step: int, nodes: int | slice = slice(None)) -> Samples:
        """Features (nodes, rows, M) and targets (nodes, rows); one node drops the first axis."""
        start = (step + 1 - self._window) * self._batch_size if step >= self._window else 0
        stop = (step + 1) * self._batch_size
        if start < self._start or stop > self._stop:
            self._load(start, stop)
        rows = nodes, slice((start - self._start) * self._rows, (stop - self._start) * self._rows)
        return Samples(self._features[rows], self._targets[rows])

    def _load(self, start: int, stop: int) -> None:
        """Read on to the end of a block, and keep what the window still needs."""
        overlaps = self._start <= start < self._stop
        fresh_from = self._stop if overlaps else start
        stop = -(-stop // self._length) * self._length
        kept = (fresh_from - start) * self._rows
        nodes, held, dim = self._features.shape
        if nodes == 1 and not kept:  # nothing to put side by side, so nothing to copy
            fresh = self._feeds[0].take(start, stop)
            self._features = fresh.features.reshape(1, -1, dim)
            self._targets, self._start, self._stop = fresh.targets.reshape(1, -1), start, stop
            return
        features = np.empty((nodes, (stop - start) * self._rows, dim))
        targets = np.empty(features.shape[:2])
        features[:, :kept] = self._features[:, held - kept :]
        targets[:, :kept] = self._targets[:, held - kept :]
        for node, feed in enumerate(self._feeds):
            fresh = feed.take(fresh_from, stop)
            features[node, kept:] = fresh.features.reshape(-1, dim)
            targets[node, kept:] = fresh.targets.ravel()
        self._features, self._targets, self._start, self._stop = features, targets, start, stop


@dataclass(frozen=True)
class Deal:
    """One trial's data, as dealt to all of its nodes."""

    source: Source
    seed: int
    trial: int
    nodes: int
    shards: list[Ints] | None = None  # for a table: each node's rows, in their dealt order
    batch_size: int = 1
    window: int = 1

    def feed(self, node: int) -> Feed:
        shard = None if self.shards is None else self.shards[node]
        return Feed(self.source, self.seed, self.trial, node, shard)

    def stream(self) -> Stream:
        return Stream([self.feed(node) for node in range(self.nodes)], self.batch_size, self.window)

    @property
    def shares(self) -> Array:
        """What each node scales its gradient by, so that all rows count alike in uneven shards."""
        sizes = np.array([len(shard) for shard in self.shards or []])
        if not len(sizes) or sizes.max() - sizes.min() <= 1:
            return np.ones(self.nodes)
        shares: Array = sizes / sizes.mean()
        return shares
