"""The batch learner that regret is measured against: the minimiser of all the losses seen."""

import numpy as np

from peergrad.learning.arrays import Array, Ints
from peergrad.learning.model import Model, Samples
from peergrad.learning.scoring.baselines import Consumed
from peergrad.learning.scoring.risk import Objective
from peergrad.learning.scoring.rows import ALWAYS_DENSE_SIZE, RowRisk
from peergrad.learning.scoring.smooth import is_quadratic
from peergrad.learning.sources import BLOCK_NUMBERS, Feed, Table, rotated
from peergrad.learning.streams import Deal, Stream

MAX_HELD_NUMBERS = 25_000_000
TOLERANCE = 1e-10


class Hindsight:
    """The samples of the first `horizon` steps that were consumed, and their minimiser.

    Where generated samples are too many to hold and their loss has no summary, the optimum of
    their population stands in for it, and `is_exact` is false.
    """

    def __init__(
        self, model: Model, deal: Deal, consumed: Consumed, horizon: int, objective: Objective
    ) -> None:
        self._model, self._deal, self._shares = model, deal, deal.shares
        self._feeds = [deal.feed(node) for node in range(deal.nodes)]
        self._stream = Stream(self._feeds, deal.batch_size)
        self._held: Samples | None = None
        self._spans = [
            [(start, min(stop, horizon)) for start, stop in own if start < min(stop, horizon)]
            for own in consumed.ranges
        ]
        self.is_exact = True
        source, start = deal.source, objective.optimum
        reach = max((stop for own in self._spans for _, stop in own), default=0)
        numbers = deal.nodes * reach * deal.batch_size * source.rows_per_sample * source.dim
        if not reach:
            self.minimiser = start
        elif isinstance(source, Table):
            self.minimiser = self._counted_rows(source).minimiser(start, TOLERANCE)
        elif numbers <= MAX_HELD_NUMBERS:
            self.minimiser = self._hold(reach).minimiser(start, TOLERANCE)
        elif is_quadratic(model.loss) and model.size <= ALWAYS_DENSE_SIZE:
            self.minimiser = self._least_squares()
        else:
            self.is_exact = False
            angles = source.drift * deal.batch_size * np.linspace(0, reach, 33)
            self.minimiser = np.mean([rotated(start, angle) for angle in angles], axis=0)

    def samples(self, steps: Ints) -> Samples:
        """Every node's fresh samples at these steps: features (steps, N, rows, M), and targets."""
        if self._held is not None:
            return Samples(*(part.swapaxes(0, 1)[steps] for part in self._held))
        taken = [[part.copy() for part in self._stream.step(step)] for step in steps.tolist()]
        return Samples(*map(np.stack, zip(*taken, strict=True)))

    def _counted_rows(self, table: Table) -> RowRisk:
        seen, batch = np.zeros(len(table.targets)), self._deal.batch_size
        for feed, own, share in zip(self._feeds, self._spans, self._shares, strict=True):
            for start, stop in own:
                _count_rows(seen, feed, start * batch, stop * batch, share)
        if len(rows := np.flatnonzero(seen)) < len(seen) / 2:
            table, seen = table.subset(rows), seen[rows]
        return RowRisk(self._model, table, seen / seen.sum()).merged()

    def _hold(self, reach: int) -> RowRisk:
        deal, dim = self._deal, self._deal.source.dim
        batch, rows = deal.batch_size, deal.batch_size * deal.source.rows_per_sample
        features = np.empty((deal.nodes, reach, rows, dim))
        targets, seen = np.empty((deal.nodes, reach, rows)), np.zeros((deal.nodes, reach, rows))
        for node, feed in enumerate(self._feeds):
            for first in range(0, reach, length := _piece(feed)):
                steps = slice(first, min(first + length, reach))
                drawn = feed.take(steps.start * batch, steps.stop * batch)
                features[node, steps] = drawn.features.reshape(-1, rows, dim)
                targets[node, steps] = drawn.targets.reshape(-1, rows)
            for start, stop in self._spans[node]:
                seen[node, start:stop] = 1.0
        self._held = Samples(features, targets)
        weights = seen.ravel() * (self._model.rows_per_sample / seen.sum())
        return RowRisk(self._model, Table(features.reshape(-1, dim), targets.ravel()), weights)

    def _least_squares(self) -> Array:
        model, batch = self._model, self._deal.batch_size
        moment, pull, count = np.zeros((model.size, model.size)), np.zeros(model.size), 0
        for feed, own in zip(self._feeds, self._spans, strict=True):
            for start, stop in own:
                for first in range(start, stop, length := _piece(feed)):
                    drawn = feed.take(first * batch, min(first + length, stop) * batch)
                    rows = drawn.features.reshape(-1, model.size)
                    moment += rows.T @ rows
                    pull += drawn.targets.ravel() @ rows
                    count += len(drawn.targets)
        ridge = model.rho * count / model.loss.smoothness
        return np.asarray(np.linalg.lstsq(moment + ridge * np.eye(model.size), pull)[0])


def _piece(feed: Feed) -> int:
    """A number of steps that is whole blocks, and stays in cache."""
    numbers = feed.block_length * feed.source.dim * feed.source.rows_per_sample
    return feed.block_length * max(1, BLOCK_NUMBERS // numbers)


def _count_rows(seen: Array, feed: Feed, start: int, stop: int, weight: float) -> None:
    """Count samples `start` to `stop`. Whole passes take each row once, in whatever order."""
    size = len(seen if feed.shard is None else feed.shard)
    head_stop = min(stop, -(-start // size) * size)
    passes = (stop - head_stop) // size
    seen[slice(None) if feed.shard is None else feed.shard] += passes * weight
    for first, last in ((start, head_stop), (head_stop + passes * size, stop)):
        if first < last:
            seen[feed.rows(first, last)] += weight
