"""The rounds at which estimates are scored: dense at first, then evenly spaced."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

MARKS_PER_RUN = 100  # at least, in the even part
MARKS_PER_S = 5  # at least, in a paced run
NUMBERS_PER_ROUND = 2000  # a large model is reported less often, to stay under this
_WIDEST_GAP = 100_000


def _round_number(limit: float) -> int:
    """The largest of 1, 2, 5, 10, 20, ... that is within the limit; at least 1."""
    digits = str(max(int(limit), 1))
    first = int(digits[0])
    return int((5 if first >= 5 else min(first, 2)) * 10 ** (len(digits) - 1))


@dataclass(frozen=True)
class Marks:
    rounds: int
    narrowest: int = 1
    widest: int = _WIDEST_GAP

    @classmethod
    def of(cls, rounds: int, size: int, pace: float | None) -> Self:
        widest = min(rounds / MARKS_PER_RUN, _WIDEST_GAP, pace / MARKS_PER_S if pace else rounds)
        return cls(rounds, _round_number(size / NUMBERS_PER_ROUND), _round_number(widest))

    def _gap(self, round_: int) -> int:
        return max(self.narrowest, min(self.widest, _round_number(round_ / 10)))

    def at_or_before(self, round_: int) -> int:
        return self.rounds if round_ >= self.rounds else round_ - round_ % self._gap(round_)

    def after(self, round_: int) -> int:
        return min(self.rounds, self.at_or_before(round_) + self._gap(round_))

    def __iter__(self) -> Iterator[int]:
        mark = 0
        while mark < self.rounds:
            yield (mark := self.after(mark))
