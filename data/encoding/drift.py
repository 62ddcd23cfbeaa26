"""Notices rows that no longer suit the encoding, which was fixed from the first of them."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from peergrad.agents.sample_sources import SampleCounts
from peergrad.base.arrays import Array
from peergrad.base.text import counted
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.parts import Number, OneHot
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.reading.rows import Column, quoted, spelled

log = logging.getLogger("peergrad.agent")
WINDOW = 200  # values of a column, that are judged together
SHIFTED_DEVIATIONS = 10.0  # from the mean, for half of a window. One node's own level is nearer
SHRUNK = 100.0  # times smaller than they were, for all of a window
MOST_WARNINGS = 20
ADVICE = "The fleet's owner can extend the encoding, with `peergrad fleet HOST:PORT extend`."

#: The scores that count the values of each kind, and what those values are.
KINDS = {
    "unseen": "of a category that the encoding lacks",
    "varying": "in a column that was constant or empty",
    "shifted": "on another scale than the encoding's",
    "outside": "outside their declared range",
}

Finding = tuple[str, int, str]  # its kind, the number of values, and what to say of them


class Drift:
    """Counts such values in `counts.drift`, with a warning for each column that has had one."""

    def __init__(self, encoding: Encoding, statistics: Statistics, counts: SampleCounts) -> None:
        self._parts, self._counts = {part.column: part for part in encoding.parts}, counts
        first = statistics.columns
        unused = (name for name in first if name not in self._parts and name != statistics.label)
        self._empty = [name for name in unused if not (first[name].numbers or first[name].words)]
        self._scales = {
            name: _Scale(own.mean, (own.squares / own.numbers) ** 0.5)
            for name, own in first.items()
            if isinstance(part := self._parts.get(name), Number)
            and part.low is None
            and own.squares
        }
        self._totals: Counter[tuple[str, str]] = Counter()
        self._warnings: dict[tuple[str, str], str] = {}
        self.warnings: list[str] = []  # replaced, not changed, since other threads read it

    def observe(self, columns: Mapping[str, Column]) -> None:
        for name in (*self._parts, *self._empty):
            for kind, count, what in self._findings(name, columns[name]) if name in columns else ():
                if count:
                    self._note(kind, name, count, what)

    def _findings(self, name: str, column: Column) -> Iterator[Finding]:
        part, numbers = self._parts.get(name), column.numbers[~np.isnan(column.numbers)]
        if part is None:
            count = len(numbers) + int(column.wordy.sum())
            yield "varying", count, "was empty at the start, so its values are ignored"
        elif isinstance(part, OneHot):
            new = np.flatnonzero((part.encode(column) < 0) & ~column.missing)
            if len(new):
                word = quoted(column.text(int(new[-1])))
                yield "unseen", len(new), f"has a new category, {word}, which is encoded as zeros"
        elif isinstance(part, Number) and part.low is not None and part.high is not None:
            span = f"{spelled(part.low)} to {spelled(part.high)}"
            count = int(np.isnan(part.in_range(numbers)).sum())
            yield "outside", count, f"has values outside {span}, which count as missing"
        elif isinstance(part, Number) and not part.factor:
            count = int(np.count_nonzero(~np.isclose(numbers, part.fill, rtol=1e-9, atol=0)))
            yield "varying", count, f"was always {part.fill:.6g}, so its values are ignored"
        elif scale := self._scales.get(name):
            for window in scale.shifted(numbers):
                low, high = np.quantile(window, [0.1, 0.9])
                was = f"{scale.mean:.4g} ± {scale.deviation:.3g}"
                yield "shifted", WINDOW, f"has moved from {was} to about {low:.4g} to {high:.4g}"

    def _note(self, kind: str, name: str, count: int, what: str) -> None:
        counts, before = self._counts, self._totals[kind, name]
        counts.drift = counts.drift | {kind: counts.drift.get(kind, 0) + count}
        self._totals[kind, name] = total = before + count
        if before and (kind, name) not in self._warnings:
            return
        if before or len(self._warnings) < MOST_WARNINGS:
            text = f"Column {quoted(name)} {what} ({counted(total, 'value')} so far)."
            self._warnings[kind, name] = text
            self.warnings = [*self._warnings.values()]
            if len(str(total)) > len(str(before)) or not before:  # at each power of ten
                log.warning("%s %s", text, ADVICE)


class _Scale:
    """A column's scale when the encoding was made, and its latest values."""

    def __init__(self, mean: float, deviation: float) -> None:
        self.mean, self.deviation = mean, deviation
        self._held, self._was_usual = np.empty(0), False

    def shifted(self, numbers: Array) -> Iterator[Array]:
        held = np.concatenate([self._held, numbers])
        whole = len(held) // WINDOW * WINDOW
        self._held = held[whole:].copy()
        for window in held[:whole].reshape(-1, WINDOW):
            far = np.median(np.abs(window - self.mean)) > SHIFTED_DEVIATIONS * self.deviation
            small = SHRUNK * np.abs(window).max() < np.hypot(self.mean, self.deviation)
            # An idle sensor repeats itself, and one node's values may always have been small.
            if far or (small and self._was_usual and 2 * len(np.unique(window)) > WINDOW):
                yield window
            self._was_usual |= not small


def drift_warnings(totals: Mapping[str, float]) -> list[dict[str, str]]:
    """For a fleet's summary, from the sums of its agents' scores."""
    found = [f"{totals[kind]:,.0f} {what}" for kind, what in KINDS.items() if totals.get(kind)]
    text = f"Some values did not suit the encoding: {'; '.join(found)}. "
    return [{"code": "drift", "text": f"{text}The agents' logs name the columns."}] * bool(found)
