"""Which nodes are alive, which to restart, and when a trial is over. It has no I/O.

The launcher, the simulator and a hand-started monitor all keep one.
"""

from collections.abc import Callable, Sequence
from typing import Literal, Self

import numpy as np

from peergrad.agents.spec import report_gap_s
from peergrad.protocol.faults import Fault, FaultSchedule
from peergrad.protocol.faults.members import absence
from peergrad.protocol.membership import ABSENT_S
from peergrad.protocol.messages import Progress, State
from peergrad.results.summary import Status
from peergrad.results.trial import Trial

#: "down" is crashed by a fault, and comes back when that ends. "dead" is by anything else.
NodeCondition = State | Literal["starting", "down", "dead"]
Log = Callable[..., None]  # the event's name, then the node's number and any details
_RUNNING = ("starting", "joining", "learning", "crashed")
_SPEAKING = ("joining", "learning", "paused", "crashed")
_WAKING_S = 1.0  # for a paused node to notice that its pause is over


class TrialState:
    def __init__(
        self,
        nodes: int,
        rounds: int,
        trial: Trial | None,
        log: Log,
        now: float,
        unheard_s: float = 5.0,
    ) -> None:
        """With no `trial` there is no launcher: nodes restart themselves, at any time."""
        self._rounds, self._trial, self._log = rounds, trial, log
        self._unheard_s = max(unheard_s, 5 * report_gap_s(nodes))
        self.conditions: list[NodeCondition] = ["starting"] * nodes
        self.incarnations = [1] * nodes
        self.round = 0
        self.began_at: float | None = None  # when the last node began
        self.first_round = 0
        self.ended_at: float | None = None
        #: Whether someone may yet heal a network in which nothing runs.
        self.attended = False
        self._epoch: float | None = None
        self._heard_at = [now] * nodes
        self.pauses_s = [0.0] * nodes  # that each has announced, for lack of rows
        self._unbegun = set(range(nodes))
        self._returning: set[int] = set()
        self._unjoined: set[int] = set()
        self._in_force: set[int] = set()
        self._looked_at = (0, 0.0)
        self._watched_at = now
        self._stilled_at = now  # when a node last ended or paused
        self.set_faults(trial.faults if trial else ())

    @classmethod
    def of(cls, trial: Trial, log: Log, now: float, unheard_s: float = 5.0) -> Self:
        return cls(trial.network.nodes, trial.config.rounds, trial, log, now, unheard_s)

    def set_faults(self, faults: Sequence[Fault]) -> None:
        self.faults = tuple(faults)
        if self._trial:
            partition = self._trial.partition
            self._fault_schedule = FaultSchedule(
                faults, partition.seed, partition.trial, np.arange(partition.nodes)
            )

    def take_over(self, old: "TrialState", moves: dict[int, int]) -> None:
        """After a fleet's members have changed. `moves` has the new place of each that stays."""
        self.round, self.began_at, self.faults = old.round, old.began_at, old.faults
        self._epoch, self._in_force, self._looked_at = old._epoch, old._in_force, old._looked_at
        self._returning = {moves[node] for node in old._returning if node in moves}
        self._unbegun -= {after for node, after in moves.items() if node not in old._unbegun}
        for node, after in moves.items():
            self.conditions[after] = old.conditions[node]
            self._heard_at[after], self.pauses_s[after] = old._heard_at[node], old.pauses_s[node]

    def seconds(self, now: float) -> float:
        return 0.0 if self._epoch is None else now - self._epoch

    def moment(self, now: float) -> tuple[int, float]:
        """The round and the time that the run has come to."""
        return min(self.round + 1, self._rounds), self.seconds(now)

    def heard(self, progress: Progress, now: float) -> None:
        node, state = progress.node, progress.state
        before, self.conditions[node], self._heard_at[node] = self.conditions[node], state, now
        if state == "joining":
            return
        if self._epoch is None:
            self._epoch, self.first_round = now - progress.seconds, progress.round
            self._looked_at = progress.round, progress.seconds
        self.round = max(self.round, progress.round)
        if node in self._returning:
            self._returning.remove(node)
            self._log("joined" if node in self._unjoined else "rejoined", node)
            self._unjoined.discard(node)
        elif before != state and "paused" in (before, state):
            self._log("paused" if state == "paused" else "resumed", node)
        if before != state == "done":
            self.ended_at = now
        if before != state and state in ("done", "paused"):
            self._stilled_at = now
        self._count_in(node, now)

    def heard_of(self, nodes: Sequence[int], round_: int, now: float) -> None:
        """These nodes go on as before, and the furthest on their host has come to this round."""
        self.round = max(self.round, round_)
        for node in nodes:
            self._heard_at[node] = now

    def exited(self, node: int, now: float, **details: object) -> None:
        by_fault = self.conditions[node] == "crashed"
        self.conditions[node] = "down" if by_fault else "dead"
        self._returning.add(node)
        event = absence(self.faults, node, *self.moment(now)) if by_fault else None
        if event == "absent":
            self._unjoined.add(node)
        self._log(event or "died", node, by_fault=by_fault, **details)
        self._count_in(node, now)

    def notice_silences(self, now: float) -> None:
        """With no launcher to see a process exit, a silent node is taken for dead. Ask often."""
        # What was said while this process itself stood still has not been read yet.
        if (away_s := now - self._watched_at) > ABSENT_S / 3:
            self._heard_at = [min(at + away_s, now) for at in self._heard_at]
        self._watched_at = now
        for node, condition in enumerate(self.conditions):
            if (
                condition in _SPEAKING
                and now - self._heard_at[node] > ABSENT_S + self.pauses_s[node]
            ):
                self.exited(node, now, role="agent")

    def _count_in(self, node: int, now: float) -> None:
        self._unbegun.discard(node)
        if not self._unbegun and self.began_at is None and self._epoch is not None:
            self.began_at = now
            self._log("learning", None)

    def revive(self, node: int) -> None:
        """Restart a dead node as soon as no fault keeps it down."""
        if self.conditions[node] == "dead":
            self.conditions[node] = "down"

    def restarts(self, now: float) -> list[int]:
        """The nodes to start again now, under their new `incarnations`. It logs faults too."""
        self.log_faults(now)
        if "down" not in self.conditions:
            return []
        crashed = self._fault_schedule.under("crash", *self.moment(now))
        due = [k for k, own in enumerate(self.conditions) if own == "down" and not crashed[k]]
        for node in due:
            self.conditions[node], self._heard_at[node] = "starting", now
            self.incarnations[node] += 1
        return due

    def log_faults(self, now: float) -> None:
        if self._epoch is None:
            return
        moment = self.moment(now)
        for fault in self.faults:
            if (in_force := fault.in_force(*moment)) != (fault.key in self._in_force):
                self._in_force ^= {fault.key}
                self._log("fault", None, **fault_event(fault, in_force))
            elif fault.ended(*moment) and not fault.ended(*self._looked_at):  # between two looks
                for in_force in (True, False):
                    self._log("fault", None, **fault_event(fault, in_force))
        self._looked_at = moment

    def timing(self, started_at: float) -> dict[str, float]:
        if self.began_at is None:
            return {}
        timing = {"startup_s": self.began_at - started_at}
        if self.ended_at is not None and (seconds := self.ended_at - self.began_at) > 0:
            timing |= {
                "seconds": seconds,
                "rounds_per_s": (self.round - self.first_round) / seconds,
            }
        return timing

    def verdict(self, now: float) -> Status | None:
        """None while the trial goes on."""
        conditions = self.conditions
        if "diverged" in conditions:
            return "diverged"
        done = "done" in conditions
        for condition, heard_at in zip(conditions, self._heard_at, strict=True):
            # A stopped process must not keep those that have finished waiting for ever.
            awaited = condition in _RUNNING if self._trial else condition != "done"
            if awaited and not (done and now - heard_at > self._unheard_s):
                return None
        if done:
            return None if self._trial and self._may_wake(now) else "finished"
        return None if self._may_recover(now) else "failed"

    def _may_wake(self, now: float) -> bool:
        """A node may learn that its pause is over only from a neighbour's last hello."""
        if now - self._stilled_at > _WAKING_S:
            return False
        paused = self._fault_schedule.under("pause", *self.moment(now))
        return any(own == "paused" and not paused[k] for k, own in enumerate(self.conditions))

    def _may_recover(self, now: float) -> bool:
        if "paused" not in self.conditions and "down" not in self.conditions:
            return False
        seconds = self.seconds(now) - _WAKING_S
        return self.attended or any(
            span.in_seconds and (span is fault.mean_up or span.value > seconds)
            for fault in (link_fault.fault for link_fault in self._fault_schedule.active_faults)
            for span in (fault.end, fault.mean_up)
            if span
        )


def fault_event(fault: Fault, in_force: bool) -> dict[str, object]:
    """The details of a `fault` event. One that is counted in rounds has its exact round."""
    details: dict[str, object] = {"kind": fault.kind, "entry": fault.key, "active": in_force}
    span = fault.start if in_force else fault.end
    if span is None or not span.in_seconds:
        details["round_"] = int(span.value) if span else 0
    return details
