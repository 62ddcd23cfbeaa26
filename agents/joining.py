"""When an agent stops waiting for its neighbours, and from which round and estimate it starts."""

from peergrad.agents.neighbours import Neighbours
from peergrad.agents.peer import Peer
from peergrad.agents.schedules import Schedule
from peergrad.agents.spec import AgentSpec
from peergrad.agents.times import FELLOW_JOINER_S
from peergrad.agents.timing import Pacing


class Joining:
    def __init__(
        self, spec: AgentSpec, schedule: Schedule, neighbours: Neighbours, now: float
    ) -> None:
        self._spec, self._schedule, self._neighbours = spec, schedule, neighbours
        self._born_at = self._looked_at = now
        self._has_no_state = spec.restarted_at is not None and spec.snapshot is None

    def upkeep(self, now: float, away_s: float) -> None:
        """Time in which the agent was not running doesn't count against its patience."""
        self._born_at, self._looked_at = self._born_at + away_s, now

    def to_greet(self) -> list[Peer]:
        """After a restart it asks everyone, for an offer."""
        restarted = self._spec.restarted_at is not None
        return [peer for peer in self._neighbours.peers if restarted or not peer.knows_me]

    def begin(self, pacing: Pacing, now: float) -> float | None:
        """Set the schedule to its first round, and give the run's time. None, to wait on."""
        spec, schedule, neighbours = self._spec, self._schedule, self._neighbours
        offer = neighbours.offers.chosen
        if offer and (self._has_no_state or offer.round > schedule.round + schedule.lag):
            schedule.start_from(offer)
            return offer.seconds
        if self._looked_at - self._born_at < self._patience_s and not self._has_heard_all:
            return None
        if spec.snapshot or not spec.restarted_at:
            return spec.snapshot.seconds if spec.snapshot else 0.0
        round_, seconds = spec.restarted_at
        pacing.skip_until(max(round_, neighbours.seen_idle), seconds)
        schedule.start_at(round_ - bool(spec.stages))  # the others wait for a newcomer's first
        return seconds + now - self._born_at

    @property
    def _patience_s(self) -> float:
        """Among liars it needs several offers, so nodes that restart together await each other."""
        spec, answered = self._spec, all(peer.knows_me for peer in self._neighbours.peers)
        if answered and spec.config.algorithm.tolerated_liars:
            return min(spec.start_patience_s, FELLOW_JOINER_S)
        return spec.start_patience_s

    @property
    def _has_heard_all(self) -> bool:
        if self._has_no_state:
            return self._neighbours.offers.are_over
        return all(peer.knows_me for peer in self._neighbours.peers)
