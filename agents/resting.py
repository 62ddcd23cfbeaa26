"""An agent whose samples come when they come."""

from collections.abc import Callable

from peergrad.agents.agent import Agent
from peergrad.agents.spec import AgentSpec, Supply
from peergrad.protocol.messages import Neighbourhood

LOOK_S = 0.05  # between two looks for a new sample
SHORTEST_REST_S, LONGEST_REST_S = 0.005, 0.25  # any longer, and its links would look dead


class RestingAgent(Agent):
    """With no sample it steps only to keep up with a neighbour, or ever more rarely, to mix.

    So a node without data never holds the others back, and a network without data doesn't spin.
    """

    def __init__(
        self,
        spec: AgentSpec,
        hood: Neighbourhood,
        supply: Supply,
        address: str,
        now: float,
        has_sample: Callable[[], bool],
    ) -> None:
        super().__init__(spec, hood, supply, address, now)
        self._has_sample = has_sample
        self._rest_s, self._rest_until, self._resting = SHORTEST_REST_S, now, False
        self._samples_known = 0

    def advance(self, now: float) -> None:
        self._resting = False
        super().advance(now)
        if self._resting:
            self.wake_at = max(self.wake_at, min(self._rest_until, now + LOOK_S))

    def _next_step(self, now: float) -> None:
        if self._has_sample():
            self._rest_s = SHORTEST_REST_S
        elif self._neighbours_moved() or now >= self._rest_until:
            self._rest_s = min(1.5 * self._rest_s, LONGEST_REST_S)
        else:
            self._resting = True
            return
        self._rest_until = now + self._rest_s
        super()._next_step(now)

    def _neighbours_moved(self) -> bool:
        tally = self.neighbours.tally
        if tally is None:
            return self.neighbours.furthest > self.round
        known, self._samples_known = self._samples_known, int(tally.sum())
        return self._samples_known > known
