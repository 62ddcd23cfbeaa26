"""An agent with no launcher adds up its own progress, and gives the monitor the sum at the end."""

from dataclasses import dataclass, field, replace

import numpy as np

from peergrad.learning.arrays import Array
from peergrad.protocol.messages import Progress, Ranges


@dataclass
class History:
    """What the baselines replay. It outlasts a restart, which the regret's trace doesn't."""

    consumed: Ranges = field(default_factory=list)
    clocks: list[Array] = field(default_factory=list)


class Logbook:
    def __init__(self, history: History) -> None:
        self._history = history
        self._traced: list[Progress] = []

    def add(self, progress: Progress) -> None:
        consumed = self._history.consumed
        for start, stop in progress.consumed:
            if consumed and consumed[-1][1] == start:
                start = consumed.pop()[0]
            consumed.append((start, stop))
        if len(progress.clocks):
            self._history.clocks.append(progress.clocks)
        if len(progress.traced_rounds):
            self._traced.append(progress)

    def completed(self, progress: Progress) -> Progress:
        history, traced = self._history, self._traced or [progress]
        return replace(
            progress,
            consumed=history.consumed,
            clocks=np.concatenate([[], *history.clocks]),
            traced_rounds=np.concatenate([part.traced_rounds for part in traced]),
            trace=np.concatenate([part.trace for part in traced]),
        )
