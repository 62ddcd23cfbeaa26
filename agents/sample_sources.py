"""Learning from rows that only this agent has: a table, or a stream that may stall or end."""

import queue
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Literal, NamedTuple

import numpy as np

from peergrad.agents.row_pace import RowPace
from peergrad.base.arrays import Array, Ints
from peergrad.base.records import record
from peergrad.learning.class_tally import ClassTally
from peergrad.learning.config import ENDLESS, LearningConfig
from peergrad.learning.lone import LoneLearner
from peergrad.learning.model import LinearModel, Model, Samples, weighted
from peergrad.learning.samples import Feed, Stream, Table

SCORED_ROWS = 2000  # the scores forget older rows at this scale, so that they follow a drift
FEWEST_JUDGED_ROWS = 50  # the loss on fewer is mostly that of the start
RUINED = 10  # times the zero model's loss; on so few rows, twice can be chance
RETESTED_NUMBERS = 2**20  # the most that `is_ruined` keeps
BACKLOG_TABLES = 2
TOLD_DIGITS = 3  # of the scores that leave a host

Flow = Literal["arriving", "stalled", "ended"]


@record("StreamPosition")
class StreamPosition:
    """A place in a stream: after `rows` good rows, counted from the line at `offset`."""

    offset: int = 0  # in bytes in a file, and in lines in a pipe
    rows: int = 0
    skipped: int = 0  # the bad rows before `offset`
    heading: list[str] = field(default_factory=list)  # the titles and the header that apply there
    opening: list[int] = field(default_factory=list)  # checksums of a pipe's first lines
    # A file is known by the checksum of the bytes before `seen`, whatever its name is by now.
    # In a pipe, `seen` numbers the reads.
    seen: int = 0
    checksum: int = 0
    inode: int = 0
    modified_ns: int = 0
    finished: list[int] | None = None  # checksums of how a log's older files begin


@record("Tally", frozen=False)
class SampleCounts:
    """How far an agent has come with its data. It outlasts a restart."""

    steps: int = 0
    rows: int = 0  # that were scored: each only once, before it was learned from
    skipped: int = 0
    means: dict[str, float] = field(default_factory=dict)
    clipped: int = 0
    averaged: int = 0  # the rows behind `means`
    classes: list[int] = field(default_factory=list)  # the rows of each
    position: StreamPosition | None = None  # in its stream, after the last row that was learned
    drift: dict[str, int] = field(default_factory=dict)  # values that did not suit the encoding
    columns: dict[str, list[float]] = field(default_factory=dict)  # as `Screen` has seen each
    gaps: dict[str, int] = field(default_factory=dict)  # the rows since a column's last value
    screened: int = 0  # rows that were skipped for a bad reading
    withheld: dict[str, list[str]] = field(default_factory=dict)  # categories too rare to tell
    widened: dict[str, list[float]] = field(default_factory=dict)  # see `Drift`
    encoding: str = ""  # that the weights are for, unless it follows from the roster's extensions
    alone: dict[str, Array] = field(default_factory=dict)  # the lone learner's state
    pace: RowPace = field(default_factory=RowPace)

    @property
    def totals(self) -> dict[str, int]:
        return {"rows": self.rows, "skipped": self.skipped + self.screened, "clipped": self.clipped}


def is_useless(scores: Mapping[str, float]) -> bool:
    """Whether the loss on fresh rows is above twice the zero model's, or is no number."""
    if scores.get("rows", 0) < FEWEST_JUDGED_ROWS or not scores.get("zero_loss", 0) > 0:
        return False
    return not scores["loss"] <= 2 * scores["zero_loss"]


class RunningScores:
    """How an estimate does on rows that it has not learned from yet."""

    def __init__(self, model: Model, sample_counts: SampleCounts, guess: float | None) -> None:
        """`guess` is the constant prediction to compare with; by default, the best so far."""
        self._model, self._sample_counts, self._fixed_guess = model, sample_counts, guess
        self._target_sum = self._target_count = 0.0
        numeric = model.loss.task == "regression"
        self._classes = None if numeric else ClassTally(model, sample_counts.classes)
        self._by_class: dict[str, float] | None = None  # kept until the next row

    def test(
        self, estimate: Array, features: Array, targets: Array, alone: Array | None = None
    ) -> None:
        """`alone` is a lone learner's estimate."""
        model, sample_counts, count = self._model, self._sample_counts, len(targets)
        scores, guess = model.scores(estimate, features), self._guess()
        self._target_sum += float(targets.sum())
        self._target_count += count
        rivals = {"loss": scores, "zero_loss": np.zeros_like(scores)}
        if not self._classes:
            rivals["constant_loss"] = np.full_like(scores, guess)
        if alone is not None:
            rivals["alone_loss"] = model.scores(alone, features)
        losses = {name: model.loss.value(own, targets) for name, own in rivals.items()}
        if alone is not None:
            losses["difference_square"] = (losses["loss"] - losses["alone_loss"]) ** 2
            # An older state has no such mean, and its lone learner starts as the shared one.
            sample_counts.means.setdefault("alone_loss", sample_counts.means.get("loss", 0.0))
        totals = {name: float(own.sum()) for name, own in losses.items()}
        if self._classes:
            self._classes.add(scores, predictions := model.predict(scores), targets)
            self._by_class = None
            totals["constant_accuracy"] = float(np.count_nonzero(targets == guess))
            totals["accuracy"] = float(np.count_nonzero(predictions == targets))
        sample_counts.rows += count
        sample_counts.averaged += count
        weight = count / min(sample_counts.averaged, max(SCORED_ROWS, count))
        for name, total in totals.items():
            mean = sample_counts.means.get(name, 0.0) if weight < 1 else 0.0
            sample_counts.means[name] = mean + weight * (total / count - mean)

    def _guess(self) -> float:
        if self._fixed_guess is not None:
            return self._fixed_guess
        if not self._classes:
            return self._target_sum / max(self._target_count, 1)
        commonest = (counts := self._sample_counts.classes).index(max(counts))
        return commonest if self._model.classes else 2.0 * commonest - 1

    def weighed(self, samples: Samples, full: int) -> Samples:
        """For class_weight = "balanced", by the classes seen so far.

        A network's step is as long as `full` rows can bear, so fewer count by their share.
        """
        if (rows := len(samples.targets)) < full and not isinstance(self._model, LinearModel):
            samples = weighted(samples, np.full(rows, rows / full))
        return self._classes.weighed(samples) if self._classes else samples

    def values(self) -> dict[str, float]:
        counts = self._sample_counts
        if self._by_class is None:
            self._by_class = self._classes.scores() if self._classes else {}
        return counts.means | self._by_class | counts.totals | counts.drift


class Passes:
    """A table: once through in a run with no last round, and otherwise as often as that takes."""

    failure = None

    def __init__(
        self,
        shard: Feed,
        config: LearningConfig,
        sample_counts: SampleCounts,
        skipped: int,
        clipped: int,
    ) -> None:
        assert isinstance(shard.source, Table)
        self._stream = Stream([shard], config.batch_size, config.window)
        self._rows, self._config = len(shard.source.targets), config
        self._sample_counts, self.skipped, self.clipped = sample_counts, skipped, clipped

    @property
    def ended(self) -> bool:
        config = self._config
        return (
            config.rounds == ENDLESS and self._sample_counts.steps * config.batch_size >= self._rows
        )

    @property
    def ready(self) -> bool:
        return not self.ended

    def take(self, step: int) -> tuple[Samples, slice]:
        samples, batch = self._stream.step(step, 0), self._config.batch_size
        first = len(samples.targets) - batch  # before it stands the rest of the window
        return samples, slice(first, first + max(self._rows - step * batch, 0))


class _Waiting(NamedTuple):
    table: Table
    start: StreamPosition
    places: Ints  # of its rows, among those from `start` on
    current: Callable[[Samples], Samples]


class Backlog:
    """Rows that another thread hands in. When it is full that thread waits, so none is lost."""

    def __init__(self, config: LearningConfig, sample_counts: SampleCounts | None = None) -> None:
        sample_counts = sample_counts or SampleCounts()
        self._tables: queue.Queue[_Waiting] = queue.Queue(BACKLOG_TABLES)
        self._current: _Waiting | None = None
        self._used = 0
        self._batch_size, self._sample_counts = config.batch_size, sample_counts
        self._window: deque[Samples] = deque(maxlen=config.window)
        self.closed = False
        self.failure: Exception | None = None  # why no more rows come, before the data's end
        self.skipped, self.clipped = sample_counts.skipped, sample_counts.clipped

    def put(
        self,
        table: Table,
        start: StreamPosition | None = None,
        places: Ints | None = None,
        current: Callable[[Samples], Samples] = lambda samples: samples,
    ) -> None:
        """`current` gives its rows in the encoding that holds when they are taken."""
        places = np.arange(len(table.targets)) if places is None else places
        self._tables.put(_Waiting(table, start or StreamPosition(), places, current))

    def clear_window(self) -> None:
        self._window.clear()

    @property
    def ready(self) -> bool:
        return self._current is not None or not self._tables.empty()

    @property
    def ended(self) -> bool:
        return self.closed and not self.ready

    def take(self, step: int) -> tuple[Samples, slice]:
        """A batch that isn't full is taken as it is: the rest may never come."""
        table, start, places, current = waiting = self._current or self._tables.get_nowait()
        rows = slice(self._used, stop := min(self._used + self._batch_size, len(places)))
        self._current, self._used = (waiting, stop) if stop < len(places) else (None, 0)
        self._sample_counts.position = replace(start, rows=start.rows + int(places[stop - 1]) + 1)
        self._window.append(fresh := current(Samples(table.dense(rows), table.targets[rows])))
        last = slice(-len(fresh.targets), None)
        if len(self._window) == 1:
            return fresh, last
        return Samples(*map(np.concatenate, zip(*self._window, strict=True))), last


#: `take` gives a step's samples, once they are `ready`, and which of them were never seen.
Arrivals = Passes | Backlog


class ScoredSource:
    """Tests the estimate on each new row, and then gives the row to learn from."""

    def __init__(
        self,
        arrivals: Arrivals,
        config: LearningConfig,
        sample_counts: SampleCounts,
        guess: float | None,
        endless: bool = False,
        lone: LoneLearner | None = None,
        trusts: bool = True,
    ) -> None:
        """`guess` is as in `RunningScores`. `trusts` is privacy.trust_members."""
        self._endless, self._lone, self._trusts = endless, lone, trusts
        self._taken_at, self._drained = time.monotonic(), False
        self._told: dict[str, float] = {}
        self._told_rows = 0
        self.arrivals, self._model, self._sample_counts = arrivals, config.model, sample_counts
        self._scores = RunningScores(config.model, sample_counts, guess)
        self._full = config.batch_size * config.window
        room = RETESTED_NUMBERS // (config.model.features * self._full)
        self._latest: deque[Samples] = deque(maxlen=min(room, FEWEST_JUDGED_ROWS))

    def take(self, step: int, estimate: Array) -> Samples | None:
        if not self.arrivals.ready:
            return None
        samples, fresh = self.arrivals.take(self._sample_counts.steps)
        counts, lone, now = self._sample_counts, self._lone, time.monotonic()
        counts.steps += 1
        if self._drained:
            counts.pace.waited(now - self._taken_at)
        self._taken_at, self._drained = now, not self.arrivals.ready
        self._latest.append(samples)
        if len(targets := samples.targets[fresh]):
            alone = lone.estimate if lone else None
            self._scores.test(estimate, samples.features[fresh], targets, alone)
        samples = self._scores.weighed(samples, self._full)
        if lone:
            lone.learn(counts.steps, samples)
            counts.alone = lone.state
        return samples

    @property
    def idle_s(self) -> float:
        """Since the last row, or the start."""
        return time.monotonic() - self._taken_at

    @property
    def exhausted(self) -> bool:
        """Whether the run may end, as far as this node goes."""
        return self.arrivals.ended and not self._endless

    @property
    def flow(self) -> Flow:
        if self.arrivals.ended:
            return "ended"
        counts = self._sample_counts
        lately = counts.steps and self.idle_s < counts.pace.patience_s
        return "arriving" if lately or self.arrivals.ready else "stalled"

    def is_ruined(self, estimate: Array) -> bool:
        """By the latest rows. The scores lag, and stand still while a node has no new ones."""
        if len(self._latest) < FEWEST_JUDGED_ROWS:
            return False
        features, targets = map(np.concatenate, zip(*self._latest, strict=True))
        scores, loss = self._model.scores(estimate, features), self._model.loss
        zero_loss = loss.value(np.zeros_like(scores), targets).sum()
        return bool(0 < RUINED * zero_loss < loss.value(scores, targets).sum())

    def scores(self) -> dict[str, float]:
        sample_counts = self._sample_counts
        sample_counts.skipped, sample_counts.clipped = self.arrivals.skipped, self.arrivals.clipped
        return self._scores.values()

    def public_scores(self) -> dict[str, float]:
        """For other hosts. A mean that moved with each row would show that row's label."""
        scores, rows = self.scores(), self._sample_counts.rows
        if self._trusts:
            return scores
        counts = {name: value for name, value in scores.items() if isinstance(value, int)}
        is_last = self.arrivals.ended and rows >= FEWEST_JUDGED_ROWS
        if rows >= self._told_rows + FEWEST_JUDGED_ROWS or is_last:
            self._told = {name: float(f"{own:.{TOLD_DIGITS}g}") for name, own in scores.items()}
            self._told_rows = rows
        return self._told | counts
