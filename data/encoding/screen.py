"""Keeps a sensor's bad readings out of what an agent learns from its own rows.

A reading is bad if it is wild, or comes from a sensor that is stuck. A bad feature counts as
missing. A row is not learned if its label is bad, or if it has no feature left.
"""

import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from peergrad.agents.sample_sources import SampleCounts
from peergrad.base.arrays import Array, Ints, Mask
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.drift import ADVICE, Drift
from peergrad.data.encoding.encoder import empty_rows, features_of, match_columns
from peergrad.data.encoding.fitting import usual_moments, whole_row_clipper
from peergrad.data.encoding.parts import Number, Ranged
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.limits import MAX_CATEGORIES
from peergrad.data.reading.rows import Column, Rows, quoted, spelled
from peergrad.learning.clipping import ROWS_AT_ONCE, USUAL_DEVIATIONS, Clipper
from peergrad.learning.samples import Table

log = logging.getLogger("peergrad.agent")
FEWEST_VALUES = 100  # of a column, before anything is known of how it repeats
SHORTEST_STUCK = 8  # equal values in a row
BY_CHANCE = math.log(1e-9)  # a run less likely than this is no accident
RESTING_RUN, MOST_RESTING = 4, 100  # a value that has lasted so long is one that it rests at
LASTING_ROWS = 100  # of a stuck sensor or an empty column, until that is a problem
RECENT_ROWS, FEWEST_SKIPPED, MOST_SKIPPED_SHARE = 500, 20, 0.1
FEWEST_OF_CLASS = 3  # rows with one unknown label: fewer may be mistyped
MOST_PROBLEMS = 20  # of each kind


def _run_lengths(continues: Mask, before: Array) -> Array:
    """For each cell, how many rows up to it continue without a break. `before` led up to them."""
    rows = np.arange(len(continues))[:, None]
    broken_at = np.maximum.accumulate(np.where(continues, -1, rows), axis=0)
    return np.where(broken_at < 0, before + rows + 1, rows - broken_at)


class StuckSensors:
    """A sensor is stuck once it has repeated a value for far longer than its own past explains.

    Zero never is, nor a value that it has rested at before, such as its lowest reading.
    """

    def __init__(self, history: Array) -> None:
        """For each column: its values, its repeats, its longest run, its last value and run."""
        self.history = history
        self._resting: defaultdict[int, set[float]] = defaultdict(set)

    def find(self, numbers: Array) -> Mask:
        values, repeats, longest, last, run = self.history.T
        earlier = np.vstack([last, numbers[:-1]])
        runs = _run_lengths(same := numbers == earlier, run)
        chance = np.log((repeats + 1) / (values + 2))
        limit = np.maximum(np.maximum(BY_CHANCE / chance, 3 * longest), SHORTEST_STUCK)
        limit[values < FEWEST_VALUES] = np.inf
        stuck: Mask = (runs >= limit) & (numbers != 0)
        for column in np.flatnonzero(stuck.any(axis=0)):
            stuck[:, column] &= ~np.isin(numbers[:, column], [*self._resting[int(column)]])
        ended = np.where(same, 0, np.vstack([run, runs[:-1]]))
        ended[(ended >= limit) | (earlier == 0)] = 0
        for row, column in zip(*np.nonzero(ended >= RESTING_RUN), strict=True):
            if len(resting := self._resting[int(column)]) < MOST_RESTING:
                resting.add(float(earlier[row, column]))
        counted = ~np.isnan(numbers) & ~stuck & (numbers != 0)
        self.history = np.column_stack(
            [
                values + counted.sum(axis=0),
                repeats + (same & counted).sum(axis=0),
                np.maximum(longest, ended.max(axis=0)),
                numbers[-1],
                runs[-1],
            ]
        )
        return stuck


class Screen:
    """One thread gives it rows. Any thread may read `problems` and `warnings`, and ask `wild`."""

    def __init__(self, encoding: Encoding, statistics: Statistics, counts: SampleCounts) -> None:
        """What it has seen of each column is kept in `counts`, and so outlasts it."""
        self.encoding, self._counts = encoding, counts
        self.drift = Drift(encoding, statistics, counts)
        numbers = [part for part in encoding.parts if isinstance(part, Number) and part.factor]
        measured: dict[str, Ranged] = {part.column: part for part in numbers if not encoding.tokens}
        if encoding.task == "regression":
            measured[encoding.label.column] = encoding.label
        self._measured, self._names = measured, [*measured]
        moments = [usual_moments(own, statistics.columns.get(n)) for n, own in measured.items()]
        means, deviations = np.reshape(moments, (-1, 2)).T
        self._clipper = Clipper(means, USUAL_DEVIATIONS * deviations, self._describe)
        self._whole_rows = whole_row_clipper(encoding, statistics)
        fresh = [np.inf, -np.inf, 0, 0, 0, np.nan, 0]
        kept = np.reshape([counts.columns.get(name, fresh) for name in measured], (-1, len(fresh)))
        self._clipper.widen(kept[:, 0], kept[:, 1])
        self._stuck, self._are_stuck = StuckSensors(kept[:, 2:]), np.zeros(len(kept), np.bool_)
        first = statistics.columns
        self._expected = [
            part.column
            for part in encoding.parts
            if part.column not in first or 2 * first[part.column].missing <= statistics.rows
        ]
        self._gaps = np.zeros(len(self._expected))
        self._recent: deque[bool] = deque(maxlen=RECENT_ROWS)  # whether each row was skipped
        self._last_skip, self._classes = "", Counter[str]()
        self.problems: list[str] = []  # that hold now

    def _describe(self, place: int) -> str:
        return f"column {quoted(self._names[place])}"

    @property
    def warnings(self) -> list[str]:
        return self.drift.warnings

    @property
    def clipped(self) -> int:
        return self._clipper.clipped + (self._whole_rows.clipped if self._whole_rows else 0)

    def wild(self, columns: Mapping[str, Column]) -> dict[str, Mask]:
        """By column, the cells that it would not learn from. It learns nothing from these."""
        found = {}
        for place, (name, ranged) in enumerate(self._measured.items()):
            if name in columns:
                numbers = columns[name].numbers
                far = np.isnan(ranged.in_range(numbers)) & ~np.isnan(numbers)
                found[name] = far | self._clipper.are_wild(numbers, np.full(len(numbers), place))
        return found

    def table(self, rows: Rows) -> tuple[Table, Ints]:
        """What is to be learned of labelled rows, and which of the rows those are."""
        encoding, columns = self.encoding, match_columns(self.encoding, rows)
        self.drift.count_outside(columns)
        if self._names:
            numbers = [own.in_range(columns[name].numbers) for name, own in self._measured.items()]
            blocks = np.split(
                np.column_stack(numbers), range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE)
            )
            good = np.concatenate([*map(self._without_bad, blocks)])
            for name, values in zip(self._names, good.T, strict=True):
                columns[name] = replace(columns[name], numbers=values)
        self.drift.observe(columns)
        if self._expected:
            missing = np.column_stack([columns[name].missing for name in self._expected])
            self._gaps = _run_lengths(missing, self._gaps)[-1]
        targets = encoding.label.encode(columns[encoding.label.column])[0]
        kept = np.flatnonzero(~np.isnan(targets) & ~empty_rows(encoding, columns))
        table = Table(features_of(encoding, rows, columns, []), targets)
        if len(kept) < len(rows):
            table = table.subset(kept)
        if self._whole_rows:
            self._whole_rows.clip(table.features, None)
        self.note_rows(len(kept), len(rows) - len(kept), "its label or all its features are bad")
        return table, kept

    def _without_bad(self, numbers: Array) -> Array:
        stuck = self._stuck.find(numbers)
        self._are_stuck = stuck[-1]
        self.drift.count_stuck(self._names, stuck.sum(axis=0))
        known = np.nonzero(~np.isnan(numbers) & ~stuck)
        bad = stuck.copy()
        bad[known] = self._clipper.sift(numbers[known], known[1])
        kept = np.column_stack([self._clipper.low, self._clipper.high, self._stuck.history])
        self._counts.columns = dict(zip(self._names, kept.tolist(), strict=True))
        return np.where(bad, np.nan, numbers)

    def note_classes(self, unknown: Sequence[str]) -> None:
        """The labels of rows that were skipped for them."""
        self._classes.update(unknown)
        if len(self._classes) > MAX_CATEGORIES:
            self._classes = Counter(dict(self._classes.most_common(MOST_PROBLEMS)))

    def note_rows(self, learned: int, skipped: int, why: str) -> None:
        """`why` the last one was skipped."""
        self._recent += [True] * min(skipped, RECENT_ROWS) + [False] * min(learned, RECENT_ROWS)
        self._last_skip = why if skipped else self._last_skip
        problems = self._lasting_problems()
        for text in problems:
            if text not in self.problems:
                log.warning("%s", text)
        count = sum(self._recent)
        if count >= max(FEWEST_SKIPPED, MOST_SKIPPED_SHARE * len(self._recent)):
            problems.append(
                f"{count} of the last {len(self._recent)} rows were skipped; in the last, "
                f"{self._last_skip}."
            )
        self.problems = problems

    def _lasting_problems(self) -> list[str]:
        *_, last, run = self._stuck.history.T
        places = np.flatnonzero(self._are_stuck & (run >= LASTING_ROWS - 1))[:MOST_PROBLEMS]
        stuck = {self._names[place]: spelled(last[place]) for place in places}
        places = np.flatnonzero(self._gaps >= LASTING_ROWS)[:MOST_PROBLEMS]
        lost = [name for place in places if (name := self._expected[place]) not in stuck]
        classes = [name for name, count in self._classes.items() if count >= FEWEST_OF_CLASS]
        return [
            *(
                f"Rows of the class {quoted(name)} are skipped, as the encoding lacks it. {ADVICE}"
                for name in classes[:MOST_PROBLEMS]
            ),
            *(f"Column {quoted(name)} is stuck at {value}." for name, value in stuck.items()),
            *(f"Column {quoted(name)} has had no value for {LASTING_ROWS} rows." for name in lost),
        ]
