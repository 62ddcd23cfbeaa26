"""When an agent may take its next step, and how long it waits for a neighbour.

Deadlines follow the measured waits, so that nobody has to tune a time-out.
"""

import math
from collections import deque
from statistics import median_low
from typing import Literal

import numpy as np

from peergrad.agents.spec import AgentSpec
from peergrad.agents.times import (
    CATCH_UP_S,
    FIRST_ROUND_S,
    GRAIN_S,
    HEARTBEATS_IN_A_SILENCE,
    LONGEST_SILENCE_S,
    SHORTEST_PROBE_S,
    SILENCE_S,
    STALL_MEMORY_S,
)
from peergrad.protocol.faults import FaultSchedule
from peergrad.protocol.messages import Steer

NOMINAL_PACE = 1000.0  # what "slow" is slower than, in a run that has no pace of its own
_ROUNDS_BETWEEN_NEWS = 10
_WAITS_OF_SILENCE = 8
# A node is silent during a step. So slow steps, its own or a neighbour's, lengthen its deadline.
OWN_STALLS = 3  # a neighbour's step may take this many times as long as its own
_STALLS_OF_SILENCE = 3


class Pacing:
    def __init__(self, spec: AgentSpec) -> None:
        self._spec = spec
        self._earliest = spec.restarted_at or (0, 0.0)
        self._dawdle_s = 0.0  # the part of the present interval that the pace doesn't ask for
        self.due = -math.inf

    def steer(self, steer: Steer) -> None:
        spec, faults = self._spec, steer.faults
        self._fault_schedule = FaultSchedule(faults, spec.seed, spec.trial, np.array([spec.node]))
        self.interval_s = 1 / steer.pace if steer.pace else 0.0
        self._slow = [] if steer.pace else [fault for fault in faults if fault.traits.slows]
        self._restarts = any(f.traits.outage == "crash" and (f.end or f.mean_up) for f in faults)
        self.due = math.inf if steer.held else -math.inf
        #: Whether any fault may stop or slow this node. If not, there is no need to ask `halt`.
        self.may_halt, self._factor = bool(self._slow or self._fault_schedule.active_faults), 1.0

    def times_restarts(self, round_: int) -> bool:
        """Whether the launcher needs this round's news to restart a crashed node on time."""
        return self._restarts and round_ % _ROUNDS_BETWEEN_NEWS == 0

    def skip_until(self, round_: int, seconds: float) -> None:
        """The node's own count may still be inside an outage that the network has left."""
        self._earliest = (round_, seconds)

    def halt(self, round_: int, seconds: float) -> Literal["crash", "pause"] | None:
        """What stops this round, if anything. It also notes how slow the round is."""
        if self._slow:  # on any node: the others must keep the pace that it is slower than
            slowed = any(fault.in_force(round_, seconds) for fault in self._slow)
            self.interval_s = slowed / NOMINAL_PACE
        round_, seconds = max(round_, self._earliest[0]), max(seconds, self._earliest[1])
        striking = [
            active
            for active in self._fault_schedule.active_faults
            if active.acts(round_, seconds) and active.hits(round_, round_, seconds, 0)
        ]
        self._factor = math.prod(active.fault.factor for active in striking if active.slows)
        outages = {active.outage for active in striking}
        return "crash" if "crash" in outages else "pause" if "pause" in outages else None

    def stepped(self, now: float, at_least_s: float) -> None:
        if self.interval_s or at_least_s:
            paced_s = self.interval_s * self._factor
            interval_s = max(paced_s, at_least_s)
            self.due = max(self.due, now - min(interval_s, CATCH_UP_S)) + interval_s
            self._dawdle_s = interval_s - paced_s

    def postpone(self, until: float) -> None:
        self.due = until

    def hurry(self) -> None:
        """Take back the last step's `at_least_s`."""
        self.due, self._dawdle_s = self.due - self._dawdle_s, 0.0


class Timeouts:
    def __init__(self) -> None:
        self.typical_wait_s = FIRST_ROUND_S
        self._short_wait_s = SHORTEST_PROBE_S
        self._waits = 0
        self.pause_s = self.patience_s = 0.0
        self._round_times_s = deque[float](maxlen=5)
        self._timed: tuple[int, float] | None = None
        self._stalls = deque[tuple[float, float]](maxlen=16)  # how long each was, and when

    def expect(self, round_s: float) -> None:
        """Improve on the first guess, on joining a run whose rounds have taken this long."""
        self.typical_wait_s = min(self.typical_wait_s, round_s)

    def idle(self, pause_s: float, patience_s: float) -> None:
        """For lack of rows, it speaks only every `pause_s`, and bears `patience_s` of silence."""
        self.pause_s, self.patience_s = pause_s, patience_s

    def time_rounds(self, round_: int, now: float) -> None:
        """Take in, every little while, how far the agent has come in company."""
        if self._timed and round_ > self._timed[0]:
            self._round_times_s.append((now - self._timed[1]) / (round_ - self._timed[0]))
        if not self._timed or round_ > self._timed[0]:
            self._timed = round_, now

    def measure(self, wait_s: float) -> None:
        """Take in how long a round waited for its neighbours."""
        self._waits += 1
        clipped = min(wait_s, 4 * self.typical_wait_s + GRAIN_S)  # a missed deadline is no guide
        self.typical_wait_s += (clipped - self.typical_wait_s) / min(self._waits, 8)
        # This settles on the lowest tenth of the waits: those in which nothing was lost.
        if wait_s > self._short_wait_s:
            self._short_wait_s *= 1.02
        elif self._short_wait_s > SHORTEST_PROBE_S / 2:
            self._short_wait_s *= 0.84

    def gave_up(self) -> None:
        """A deadline ran out, which says nothing of how long rounds take."""
        self._timed = None

    def stalled(self, stall_s: float, now: float) -> None:
        if stall_s > SILENCE_S / 2 and not self.patience_s:
            self._stalls.append((stall_s, now))

    def deadline_s(self, now: float) -> float:
        """After this long without a word, a neighbour is no longer waited for."""
        # The longest stall is left out: one alone is a pause, and no sign of slow steps.
        stalls_s = sorted(length for length, at in self._stalls if now - at < STALL_MEMORY_S)[:-1]
        slow_s = min(_STALLS_OF_SILENCE * stalls_s[-1], LONGEST_SILENCE_S) if stalls_s else 0.0
        return max(self.silence_s, self.patience_s, slow_s)

    @property
    def round_s(self) -> float:
        """What a round has lately taken. A median, so that a stall doesn't count."""
        return min(median_low(self._round_times_s or [0.0]), FIRST_ROUND_S)

    @property
    def silence_s(self) -> float:
        """The deadline while steps are quick. Heartbeats keep to it, since others may."""
        return max(SILENCE_S, _WAITS_OF_SILENCE * self.typical_wait_s)

    @property
    def heartbeat_s(self) -> float:
        """An agent that has nothing else to send shows this often that it is alive."""
        return max(self.silence_s / HEARTBEATS_IN_A_SILENCE, self.pause_s)

    @property
    def probe_s(self) -> float:
        """On lossy links, a wait this long may mean that both ends are waiting for each other."""
        return min(2 * self._short_wait_s, self.heartbeat_s)
