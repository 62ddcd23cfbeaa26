"""The latest status of each hand-started agent, and the result that they add up to. No I/O."""

from collections import Counter
from dataclasses import replace

import numpy as np

from peergrad.base.arrays import Array, Mask
from peergrad.learning.scoring.baselines import Consumed
from peergrad.monitor.totals import TrialTotals
from peergrad.monitor.trial_state import Log, TrialState
from peergrad.protocol.membership import AgentStatus
from peergrad.protocol.messages import Progress, Ranges
from peergrad.results.reported import ReportedScores
from peergrad.results.scoring import TrialResult
from peergrad.results.summary import Status
from peergrad.results.trial import Trial

STRAGGLER_S = 6.0  # of silence, after which those that have finished make the result
_GONE = ("starting", "down", "dead")


class Statuses:
    def __init__(self, nodes: int, rounds: int, log: Log, now: float) -> None:
        self.latest: dict[int, AgentStatus] = {}
        self.state, self._log = TrialState(nodes, rounds, None, log, now, STRAGGLER_S), log

    def add(self, status: AgentStatus, now: float) -> bool:
        """Whether it is news."""
        old = self.latest.get(node := status.progress.node)
        if old and (old.incarnation, old.last) > (status.incarnation, False):
            return False
        fresh = not old or old.incarnation != status.incarnation
        if fresh and self.state.conditions[node] not in _GONE:
            self.state.exited(node, now, role="agent")
        self.latest[node] = replace(status, encoding=None)
        if fresh:
            self._log("started", node, role="agent", pid=status.pid, address=status.address)
        self.state.heard(status.progress, now)
        self.state.pauses_s[node] = status.pause_s
        return True

    def take_over(self, old: "Statuses", moves: dict[int, int]) -> None:
        """After a change of members: each node that stays, from its old place to its new one."""
        self.state.take_over(old.state, moves)
        for before, after in moves.items():
            if status := old.latest.get(before):
                self.latest[after] = replace(status, progress=replace(status.progress, node=after))

    def verdict(self, now: float) -> Status | None:
        """Ask several times a second. None while the run goes on, as it does if all fall silent."""
        self.state.notice_silences(now)
        self.state.log_faults(now)
        return self.state.verdict(now)

    @property
    def alive(self) -> Mask:
        return ~np.isin(self.state.conditions, _GONE)

    @property
    def ended(self) -> list[int]:
        return [node for node, status in self.latest.items() if status.last]

    @property
    def reported(self) -> ReportedScores:
        return ReportedScores({node: own.scores for node, own in self.latest.items()}, self.alive)

    @property
    def traffic(self) -> Counter[str]:
        each = (Counter(vars(own.progress.traffic)) for own in self.latest.values())
        return sum(each, Counter[str]())

    def estimates(self, size: int) -> Array:
        """NaN for the dead."""
        alive = self.alive
        estimates = np.full((len(alive), size), np.nan)
        for node, status in self.latest.items():
            estimate = status.progress.estimate
            if alive[node] and estimate is not None and estimate.shape == (size,):
                estimates[node] = estimate
        return estimates

    def timing(self) -> dict[str, float]:
        """By the agents' clocks, since the monitor may have come late."""
        seconds = max((each.progress.seconds for each in self.latest.values()), default=0.0)
        return {"seconds": seconds, "rounds_per_s": self.state.round / seconds} if seconds else {}

    def private_result(self, outcome: Status, size: int) -> TrialResult:
        """With nothing that could be replayed."""
        ended = (outcome, self.state.round, self.estimates(size))
        return TrialResult(*ended, Consumed([]), None, self.traffic, self.timing())

    def result(self, trial: Trial, outcome: Status, reported: list[Ranges]) -> TrialResult:
        """A node that gave no last status counts with the steps that it `reported`."""
        totals = TrialTotals(trial)
        for node, status in self.latest.items():
            progress = status.progress
            totals.add(progress if status.last else _guessed(progress, reported[node]))
        totals.estimates = self.estimates(trial.config.model.size)
        result = totals.result(outcome, self.state.round)
        result.timing = self.timing()
        return result


def _guessed(progress: Progress, consumed: Ranges) -> Progress:
    """Its async steps are taken to have been spread evenly over the rounds."""
    steps = sum(stop - start for start, stop in consumed)
    return replace(progress, consumed=consumed, clocks=np.linspace(1, progress.round or 1, steps))
