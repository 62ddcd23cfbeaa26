"""How an agent shares its host's cores with the other agents there."""

import contextlib
import math
import os
from dataclasses import dataclass

MONITOR_NICENESS = 5
CROWD = 8  # agents on a core, beyond which a monitor at its own priority would starve
WORST_IMBALANCE = 1.25  # of the fullest core to the mean
_WEIGHT_OF_A_NICE_STEP = 1.25


@dataclass(frozen=True)
class Seat:
    place: int = 0  # among the agents on its host, in the order of their nodes
    agents: int = 1

    def core(self, cores: list[int]) -> int | None:
        """Where agents far outnumber cores, each keeps to one, with its neighbours in number.

        Most wake-ups then stay on a core, which is cheaper than crossing to another.
        """
        each = self.agents / len(cores)
        if each < 2 or math.ceil(each) > WORST_IMBALANCE * each:
            return None
        return cores[self.place * len(cores) // self.agents]

    def niceness(self, cores: int) -> int:
        crowding = self.agents / cores / CROWD
        if crowding <= 1:
            return 0
        return MONITOR_NICENESS + round(math.log(crowding, _WEIGHT_OF_A_NICE_STEP))

    def take(self) -> None:
        """Before any thread starts, since threads inherit all of this."""
        if not hasattr(os, "sched_setaffinity"):
            return
        cores = sorted(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):  # a sandbox may forbid it; only speed is lost
            os.nice(self.niceness(len(cores)))
            if (core := self.core(cores)) is not None:
                os.sched_setaffinity(0, {core})
                # A woken thread then waits its turn, so a round's sends go out together.
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
