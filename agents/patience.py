"""Deadlines that follow the measured waits, so that nobody has to tune a time-out."""

from collections import deque

SHORTEST_PATIENCE_S = 1.0
SHORTEST_PROBE_S = 0.002
_FIRST_GUESS_S = 0.4  # the first rounds of a large network are slow
_WAITS_OF_PATIENCE = 8


class Patience:
    def __init__(self) -> None:
        self.typical_wait_s = _FIRST_GUESS_S
        self._short_wait_s = SHORTEST_PROBE_S
        self._waits = 0
        self._round_times_s = deque[float](maxlen=5)
        self._timed: tuple[int, float] | None = None

    def expect(self, round_s: float) -> None:
        """Improve on the first guess, on joining a run whose rounds have taken this long."""
        self.typical_wait_s = min(self.typical_wait_s, round_s)

    def time_rounds(self, round_: int, now: float) -> None:
        """Take in, every little while, how far the agent has come in company."""
        if self._timed and round_ > self._timed[0]:
            self._round_times_s.append((now - self._timed[1]) / (round_ - self._timed[0]))
        if not self._timed or round_ > self._timed[0]:
            self._timed = round_, now

    def measure(self, wait_s: float) -> None:
        """Take in how long a round waited for its neighbours."""
        self._waits += 1
        typical = self.typical_wait_s
        longest = 4 * typical + 0.001  # a deadline that ran out is no guide
        clipped = wait_s if wait_s < longest else longest
        self.typical_wait_s += (clipped - typical) / (self._waits if self._waits < 8 else 8)
        # This settles on the lowest tenth of the waits: those in which nothing was lost.
        if wait_s > self._short_wait_s:
            self._short_wait_s *= 1.02
        elif self._short_wait_s > SHORTEST_PROBE_S / 2:
            self._short_wait_s *= 0.84

    def gave_up(self) -> None:
        """A deadline ran out, which says nothing of how long rounds take."""
        self._timed = None

    @property
    def round_s(self) -> float:
        """What a round has lately taken. A median, so that a stall doesn't count."""
        times_s = sorted(self._round_times_s)
        return min(times_s[(len(times_s) - 1) // 2], _FIRST_GUESS_S) if times_s else 0.0

    @property
    def silence_s(self) -> float:
        """After this long without a word, a neighbour is no longer waited for."""
        return max(SHORTEST_PATIENCE_S, _WAITS_OF_PATIENCE * self.typical_wait_s)

    @property
    def beacon_s(self) -> float:
        """An agent that has nothing else to send shows this often that it is alive."""
        return self.silence_s / 5

    @property
    def probe_s(self) -> float:
        """On lossy links, a wait this long may mean that both ends are waiting for each other."""
        return min(2 * self._short_wait_s, self.beacon_s)
