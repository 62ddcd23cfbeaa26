"""The curves of one trial, read from metrics.csv as it grows. Their size has a bound."""

import csv
import math
from array import array
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from peergrad.learning.arrays import Array
from peergrad.monitor.text import cell
from peergrad.protocol.control import Name

MAX_POINTS = 600  # of a curve
MAX_CURVES = 2000
_KEPT_NEWEST = 100
_KEPT_OLDER = 400


class Curve:
    """Values by round. NaN marks a gap, where a node was dead."""

    def __init__(self) -> None:
        self.rounds, self.values = array("d"), array("d")

    def add(self, round_: float, value: float) -> None:
        if self.rounds and round_ <= self.rounds[-1]:
            return
        self.rounds.append(round_)
        self.values.append(value)
        if len(self.rounds) > MAX_POINTS:
            self._thin()

    def _thin(self) -> None:
        """The older points are spread evenly over a log axis, on which they are drawn."""
        rounds = np.array(self.rounds)
        older = np.log1p(rounds[:-_KEPT_NEWEST])
        _, kept = np.unique((older / older[-1] * _KEPT_OLDER).astype(int), return_index=True)
        kept = np.r_[kept, len(older) : len(rounds)]
        self.rounds, self.values = array("d", rounds[kept]), array("d", np.array(self.values)[kept])

    def last(self, round_: float) -> tuple[float, float]:
        """The newest point up to that round."""
        place = bisect_right(self.rounds, round_)
        return (self.rounds[place - 1], self.values[place - 1]) if place else (0, math.nan)

    def until(self, round_: float) -> tuple[Array, Array]:
        place = bisect_right(self.rounds, round_)
        return np.array(self.rounds[:place]), np.array(self.values[:place])


class History:
    def __init__(self, names: Sequence[Name] = (), trial: int = 0) -> None:
        self._numbers = {str(cell(name)): number for number, name in enumerate(names)}
        self._trial = str(trial)
        self._curves: dict[tuple[str, str, int | None], Curve] = {}
        self.seconds = Curve()  # the run's own clock
        self.round = 0  # the newest that the nodes were scored at
        self._round_before = 0

    def curve(self, metric: str, learner: str = "nodes", node: int | None = None) -> Curve:
        return self._curves.get((metric, learner, node)) or Curve()

    def has(self, metric: str) -> bool:
        return (metric, "nodes", None) in self._curves

    def read(self, lines: bytes) -> None:
        """Rows that make no sense, such as the header, are passed over."""
        for row in csv.reader(lines.decode(errors="replace").split("\n")):
            try:
                round_, seconds, trial, learner, name, metric, value = row
                if trial == self._trial:
                    node = self._numbers[name] if name else None
                    self._add((metric, learner, node), int(round_), seconds, float(value))
            except (ValueError, KeyError):
                continue

    def _add(
        self, key: tuple[str, str, int | None], round_: int, seconds: str, value: float
    ) -> None:
        if key[1] == "nodes" and round_ > self.round:
            self._round_before, self.round = self.round, round_
            self.seconds.add(round_, float(seconds or 0))
        if (curve := self._curves.get(key)) is None:
            if len(self._curves) >= MAX_CURVES:
                return
            curve = self._curves[key] = Curve()
        elif key[2] is not None and curve.rounds[-1] < self._round_before:
            curve.add(self._round_before, math.nan)
        curve.add(round_, value)
