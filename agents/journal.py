"""What an agent has consumed and played, kept until it has told its launcher."""

from dataclasses import replace

import numpy as np

from peergrad.agents.spec import AgentSpec
from peergrad.learning.arrays import Array
from peergrad.protocol.messages import Progress, Ranges, State, Traffic

RECENT_RANGES = 32


class Journal:
    def __init__(self, spec: AgentSpec) -> None:
        self._spec = spec
        self._traced = set(spec.traced_rounds.tolist())
        self._start = self._stop = self._told = 0  # of the run of steps that is still growing
        self._recent: Ranges = []
        self._untold: Ranges = []
        self._clocks: list[float] = []
        self._trace: dict[int, Array] = {}

    def record(self, step: int, clock: float | None, iterate: Array) -> None:
        """Note a step of the stream, with the iterate held before it."""
        if step != self._stop:
            self._recent = self.recent[-RECENT_RANGES:]
            self._close()
            self._start = self._told = step
        self._stop = step + 1
        if step + 1 in self._traced:
            self._trace[step + 1] = iterate
        if clock is not None and self._spec.accounted:
            self._clocks.append(clock)

    @property
    def recent(self) -> Ranges:
        return [*self._recent, (self._start, self._stop)] if self._stop else []

    def _close(self) -> None:
        if self._stop > self._told and self._spec.accounted:
            self._untold.append((self._told, self._stop))
        self._told = self._stop

    def progress(
        self, state: State, round_: int, seconds: float, traffic: Traffic, estimate: Array | None
    ) -> Progress:
        self._close()
        progress = Progress(
            *(self._spec.node, state, round_, seconds, replace(traffic), self._untold),
            clocks=np.array(self._clocks, dtype=np.float64),
            traced_rounds=np.array(list(self._trace), dtype=np.int64),
            trace=np.array(list(self._trace.values()), dtype=np.float64),
            estimate=estimate,
        )
        self._untold, self._clocks, self._trace = [], [], {}
        return progress
