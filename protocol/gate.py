"""Link faults, applied to each message as it reaches an agent.

They act above ZeroMQ, because TCP would turn a lost packet into a delay. In lock-step a fault that
is not silent and not in time units is slotted: the agent is told that the round's message won't
come, and closes the round without waiting. Hellos meet only the faults that are not slotted.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from peergrad.protocol.faults import Fault
from peergrad.protocol.frames import Estimate, Hello
from peergrad.protocol.weather import link_hazards

MAX_HELD_BYTES = 64 * 2**20  # in delay at one agent; what doesn't fit is lost
MAX_BACKLOG_S = 1.0  # of a rate-limited link, likewise
_HELLO_SLOTS = 2**20  # keeps a hello's draw apart from the estimate's of the same number


@dataclass(slots=True)
class Fate:
    lost: bool = False
    corrupt: bool = False
    noticed: bool = True  # whether the agent learns of a loss at once
    copies: int = 1
    delay_rounds: int = 0
    delay_s: float = 0.0


class Gate:
    def __init__(
        self, seed: int, trial: int, node: int, neighbours: Sequence[int], lockstep: bool
    ) -> None:
        self._place = (seed, trial, np.array(neighbours, int), np.full(len(neighbours), node))
        self._lockstep = lockstep
        self._busy_until_s = [0.0] * len(neighbours)
        self._held: list[tuple[float, int, int, Estimate | Hello, Fate]] = []
        self._held_bytes = 0
        self._order = count()
        self.set_faults(())

    def set_faults(self, faults: Sequence[Fault]) -> None:
        self.hazards = link_hazards(faults, *self._place)

    def fate(self, link: int, frame: Estimate | Hello, size: int, seconds: float) -> Fate:
        fate, is_hello = Fate(), isinstance(frame, Hello)
        slot = frame.round if self._lockstep else frame.serial
        if is_hello:
            slot = frame.serial + _HELLO_SLOTS
        for hazard in self.hazards:
            fault = hazard.fault
            unseen = fault.silent or not self._lockstep
            timed = fault.kind == "rate" or fault.longest.in_seconds
            if is_hello and not (unseen or timed):
                continue
            round_ = max(frame.round, 1)
            if not (fault.in_force(round_, seconds) and hazard.hits(slot, round_, seconds, link)):
                continue
            if fault.kind == "rate":
                backlog_s = max(self._busy_until_s[link] - seconds, 0.0)
                if backlog_s > MAX_BACKLOG_S:
                    fate.lost, fate.noticed = True, False
                else:
                    self._busy_until_s[link] = seconds + backlog_s + 8 * size / fault.bits_per_s
                    fate.delay_s += self._busy_until_s[link] - seconds
            elif fault.kind == "delay" and timed:
                fate.delay_s += float(hazard.delay(slot, link))
            elif fault.kind == "delay":
                fate.delay_rounds += int(hazard.delay(slot, link))
            elif fault.kind == "duplicate":
                fate.copies += 1
            elif fault.kind == "corrupt":
                fate.corrupt = True
            else:
                fate.lost, fate.noticed = True, fate.noticed and not unseen
        return fate

    def hold(self, frame: Estimate | Hello, size: int, fate: Fate, now: float) -> None:
        if self._held_bytes + size <= MAX_HELD_BYTES or not self._held:
            self._held_bytes += size
            heapq.heappush(self._held, (now + fate.delay_s, next(self._order), size, frame, fate))

    @property
    def next_release(self) -> float:
        return self._held[0][0] if self._held else math.inf

    def release(self, now: float) -> Iterator[tuple[Estimate | Hello, int, Fate]]:
        while self._held and self._held[0][0] <= now:
            _, _, size, frame, fate = heapq.heappop(self._held)
            self._held_bytes -= size
            yield frame, size, fate


def garbled(data: bytes, position: int) -> bytes:
    """The frame with one bit flipped."""
    flipped = bytearray(data)
    flipped[position // 8 % len(data)] ^= 1 << position % 8
    return bytes(flipped)
