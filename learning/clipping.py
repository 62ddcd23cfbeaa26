"""Wild readings: values far outside all that their column has held, such as a sensor's 65535.

A heavy tail has no wide gap in it, so it is the gap that marks a reading as wild, not its size.
"""

import logging
import math
from collections.abc import Callable

import numpy as np

from peergrad.base.arrays import Array, Ints, Mask, Matrix

log = logging.getLogger("peergrad.agent")
FAR = 10.0  # times the reach of the other values
USUAL_DEVIATIONS = 4.0  # the reach of a column of which only the deviation is known
ABSURD = 1e12  # no shift that far is followed
MOST_WILD = 0.1  # of a column; any more are the data itself
FEW_VALUES = 30  # with fewer, wide gaps come by chance
FULL_TRUST, NEW_VALUE_COST, ORDINARY_GAIN = 1000, 50, 10
REVIEWED_VALUES = 1000  # of a column, after which its range may shrink
ROWS_AT_ONCE = 250


def tamed(values: Array, centre: float | None = None) -> Array:
    """A column that is known in full, with its wild values clipped to the range of the rest."""
    if len(values) < 2:
        return values
    if centre is None:
        centre = float(np.quantile(values, 0.5, method="nearest"))
    distances = np.abs(values - centre)
    ranked = np.sort(distances[distances > 0])  # a column may be mostly zeros
    if len(ranked) == 1:  # nothing gives a scale
        return np.where(distances > ABSURD, centre, values)
    ordinary = np.arange(max(len(ranked) - math.ceil(MOST_WILD * len(ranked)), 1), len(ranked))
    gaps = ordinary[ranked[ordinary] > FAR * (1 + FEW_VALUES / ordinary) * ranked[ordinary - 1]]
    if not len(gaps):
        return values
    rest = values[distances < ranked[gaps[0]]]
    return np.clip(values, rest.min(), rest.max())


def _are_far(values: Array, low: Array, high: Array) -> Mask:
    margin = FAR * (high - low) / 2
    return (values < low - margin) | (values > high + margin)


class Clipper:
    """Finds the wild values in rows as they come, by the range that their column has held.

    Ordinary values widen that range. So do wild ones, once they have used up the column's trust:
    its level has then shifted. A wild value costs trust unless it repeats the last, as a stuck
    sensor does, and each ordinary value but zero earns some back. A range shrinks again once
    few values have been far from the first range.
    """

    def __init__(
        self, centre: Array, reach: Array, describe: Callable[[int], str], guessed: bool = False
    ) -> None:
        """A label is the last column. Ranges that are only `guessed` give way at once."""
        self._first = centre - reach, centre + reach
        self.low, self.high = centre - reach, centre + reach
        # Since a column's last review: the range of its near values, and the counts of all and far.
        self._near_low, self._near_high = centre - reach, centre + reach
        self._values, self._far = np.zeros((2, len(centre)), np.int64)
        self._trust = np.full(len(centre), NEW_VALUE_COST if guessed else FULL_TRUST)
        self._last_wild: dict[int, float] = {}
        self._describe = describe
        self.clipped = self._told = 0

    def widen(self, low: Array, high: Array) -> None:
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)

    def clip(self, features: Matrix, labels: Array | None) -> None:
        """In place. `labels` is None if they are classes."""
        for start in range(0, features.shape[0], ROWS_AT_ONCE):
            stop = min(start + ROWS_AT_ONCE, features.shape[0])
            if isinstance(features, np.ndarray):
                block = features[start:stop]
                nonzero = np.nonzero(block)
                block[nonzero] = self._clipped(block[nonzero], nonzero[1])
            else:
                stored = slice(features.indptr[start], features.indptr[stop])
                columns = features.indices[stored].astype(np.int64)
                features.data[stored] = self._clipped(features.data[stored], columns)
            if labels is not None:
                columns = np.full(stop - start, len(self.low) - 1)
                labels[start:stop] = self._clipped(labels[start:stop], columns)

    def _clipped(self, values: Array, columns: Ints) -> Array:
        wild = self.sift(values, columns)
        return np.where(wild, np.clip(values, self.low[columns], self.high[columns]), values)

    def sift(self, values: Array, columns: Ints) -> Mask:
        """Which of some rows' values are wild. It learns from the others."""
        if (wild := self.are_wild(values, columns)).any():
            self._trust[columns] = np.minimum(self._trust[columns], FULL_TRUST)
        np.add.at(self._trust, columns[~wild & (values != 0)], ORDINARY_GAIN)
        if wild.any():
            for place in np.flatnonzero(wild):
                self._doubt(int(columns[place]), float(values[place]))
            wild = self.are_wild(values, columns)
        self._take_in(values[~wild], columns[~wild])
        if wild.any():
            self._count(columns[wild])
        return wild

    def are_wild(self, values: Array, columns: Ints) -> Mask:
        return _are_far(values, self.low[columns], self.high[columns])

    def _take_in(self, values: Array, columns: Ints) -> None:
        (low, high), counted = self._first, columns[values != 0]
        far = _are_far(values, low[columns], high[columns])
        np.minimum.at(self.low, columns, values)
        np.maximum.at(self.high, columns, values)
        np.minimum.at(self._near_low, columns[~far], values[~far])
        np.maximum.at(self._near_high, columns[~far], values[~far])
        np.add.at(self._far, columns[far], 1)
        np.add.at(self._values, counted, 1)
        if len(due := counted[self._values[counted] >= REVIEWED_VALUES]):
            back = due[self._far[due] < MOST_WILD * self._values[due]]
            self.low[back], self.high[back] = self._near_low[back], self._near_high[back]
            self._near_low[due], self._near_high[due] = low[due], high[due]
            self._values[due] = self._far[due] = 0

    def _doubt(self, column: int, value: float) -> None:
        if abs(value) > ABSURD or not self.are_wild(np.array([value]), np.array([column]))[0]:
            return
        last, self._last_wild[column] = self._last_wild.get(column, math.inf), value
        if value == last and self._trust[column]:
            return
        trust = self._trust[column] - NEW_VALUE_COST
        self._trust[column] = trust if trust >= 0 else NEW_VALUE_COST
        if trust < 0:
            low, high = self.low[column], self.high[column]
            milder = min(value, last, key=lambda wild: abs(wild - low))  # the other may be a glitch
            self.low[column], self.high[column] = min(low, milder), max(high, milder)
            log.info("%s has moved to a new level, which is followed", self._describe(column))

    def _count(self, columns: Ints) -> None:
        self.clipped += len(columns)
        if self.clipped >= 2 * self._told:
            self._told, last = self.clipped, self._describe(int(columns[-1]))
            log.warning("wild values clipped: %d; the last was in %s", self.clipped, last)
