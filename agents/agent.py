"""One node, as a state machine with no I/O and no clock.

The caller hands in frames with `receive`, and calls `advance` after each batch of them and whenever
the time reaches `wake_at`. After each call it empties `outbox` onto the links, and `events` to
the monitor (a `Report`) and the launcher (the rest). Once it is "crashed", it ends the process.

    joining ──▶ learning ──▶ done          A done agent still answers, so that a neighbour that
                 │    ▲ └──▶ diverged      restarts late can take its estimate.
    crashed ◀────┴▶ paused
"""

import math
from collections.abc import Container
from dataclasses import replace

import numpy as np

from peergrad.agents.handshake import Handshake
from peergrad.agents.neighbours import Neighbours
from peergrad.agents.peer import Peer
from peergrad.agents.resting import Rest
from peergrad.agents.sample_sources import ScoredSource
from peergrad.agents.schedules import AsyncSchedule, LockStepSchedule, links_of
from peergrad.agents.spec import AgentSpec, SampleSource, report_gap_s
from peergrad.agents.stages import GREET_S, Stages
from peergrad.agents.timing import OWN_STALLS, Pacing
from peergrad.base.arrays import Array
from peergrad.learning.learner import Learner
from peergrad.protocol.frames import Phase
from peergrad.protocol.messages import (
    Neighbourhood,
    Notice,
    Progress,
    Report,
    Snapshot,
    State,
    Steer,
    Traffic,
)
from peergrad.protocol.packing import Bytes

UPKEEP_S, RAREST_UPKEEP_S = 0.05, 0.2  # in a crowd, idle wake-ups alone could fill the machine
_AWAY_S = 0.15  # late by this much, it was not running
FIRST_RETRY_S = 0.005


class AgentCore:
    def __init__(
        self,
        spec: AgentSpec,
        neighbourhood: Neighbourhood,
        source: SampleSource,
        address: str,
        now: float,
    ) -> None:
        self.spec = spec
        self.state: State = "joining"
        self.outbox: list[tuple[Peer, Bytes]] = []
        self.events: list[Report | Progress | Notice | Snapshot] = []
        self.wake_at = now

        self._config, self._source = spec.config, source
        kind = LockStepSchedule if spec.config.lockstep else AsyncSchedule
        self.schedule = schedule = kind(spec, neighbourhood, source)
        self.learner: Learner = schedule.learner
        self._timeouts = schedule.timeouts
        self._liars = schedule.exchange.liars
        self.neighbours = Neighbours(spec, neighbourhood, schedule, self._notice)
        self.receive = self.neighbours.receive
        self._handshake = Handshake(spec, address, schedule)
        self._pacing = Pacing(spec)
        self._rest = Rest(source, spec.config, now) if isinstance(source, ScoredSource) else None

        self._born_at = self._upkept_at = self._upkeep_at = self._tell_at = now
        self._report_gap_s = report_gap_s(neighbourhood.nodes)
        self._upkeep_s = min(max(self._report_gap_s / 4, UPKEEP_S), RAREST_UPKEEP_S)
        self._retry_at, self._retry_s = now, FIRST_RETRY_S
        self._seconds_before = 0.0
        self.steer(spec.steer)
        self._stages = Stages(self, neighbourhood, now) if spec.stages else None
        if spec.snapshot:
            self._seconds_before = spec.snapshot.seconds
            schedule.restore(spec.snapshot)
            self.neighbours.restore(spec.snapshot)
        self._next_mark = self._next_checkpoint = 0

    @property
    def round(self) -> int:
        return self.schedule.round

    @property
    def estimate(self) -> Array:
        return self.learner.estimate

    @property
    def sound(self) -> bool:
        return self.schedule.sound

    def seconds(self, now: float) -> float:
        epoch = self.neighbours.epoch
        return self._seconds_before if epoch is None else now - epoch

    def steer(self, steer: Steer) -> None:
        self._pacing.steer(steer)
        self.neighbours.injector.set_faults(steer.faults)
        self._liars.set_faults(steer.faults)
        self.wake_at = -math.inf

    def relink(
        self, neighbourhood: Neighbourhood, kept: Container[int], radius: float, now: float
    ) -> None:
        """Its links are now these. Those to the `kept` neighbours keep their state; others start.

        `radius` is that of the new graph's Laplacian. It may be called in the middle of a round.
        """
        places = self.neighbours.relink(neighbourhood, kept, now)
        spec = replace(self.spec, laplacian_radius=radius)
        self.learner.relink(links_of(spec, neighbourhood), places)
        self.rouse(now)

    def rouse(self, now: float) -> None:
        """If it has fallen quiet for lack of rows, mix and speak again."""
        if self._rest:
            self._rest.rouse(now)
        self.wake_at = -math.inf

    @property
    def pause_s(self) -> float:
        """How rarely it speaks, for lack of rows anywhere. Otherwise 0."""
        return self._timeouts.pause_s

    def stop(self, now: float) -> None:
        """Give the last estimate to the launcher."""
        if self.state != "crashed":
            self.neighbours.release(math.inf)
        self._tell(now, last=True)

    def advance(self, now: float) -> None:
        """Take at most one step, and do whatever else is due."""
        neighbours, schedule = self.neighbours, self.schedule
        if (next_release := neighbours.injector.next_release) <= now:
            neighbours.release(now)
            next_release = neighbours.injector.next_release
        if neighbours.restarted:
            self.learner.reset_links(neighbours.take_restarted())
        if self.state == "joining":
            self._try_to_begin(now)
        if now >= self._upkeep_at:
            self._upkeep(now)
        if neighbours.asking:
            self._greet(neighbours.asking, now)
        step_at = self._pacing.due
        if self.state == "learning":
            if schedule.open and not schedule.awaited:
                schedule.close(neighbours.peers, now)
                self._send_or_finish(now, sends=bool(schedule.open))
            if not schedule.open and now >= step_at and self.state == "learning":
                step_at = self._step_or_rest(now)
        wake_at = self._upkeep_at if self._upkeep_at < next_release else next_release
        if self.state == "learning" and not schedule.awaited:
            wake_at = now if schedule.open else min(wake_at, step_at)
        self.wake_at = wake_at

    def _try_to_begin(self, now: float) -> None:
        if self._stages and self._stages.awaits_offers(now):
            return
        spec, schedule, offer = self.spec, self.schedule, self.neighbours.offer
        cold = spec.restarted_at is not None and spec.snapshot is None
        if offer and (cold or offer.round > schedule.round + schedule.lag):
            w, estimate = (vector.copy() for vector in offer.vectors)
            self.learner.restart(w, estimate)
            schedule.round, self._seconds_before = offer.round, offer.seconds
            self._timeouts.expect(offer.seconds / max(offer.round, 1))
        elif self._upkept_at - self._born_at < spec.start_patience_s and not (
            (cold and self.neighbours.offers_are_over)
            or all(peer.knows_me and not cold for peer in self.neighbours.peers)
        ):
            return
        elif cold and spec.restarted_at:
            schedule.round, seconds = spec.restarted_at
            self._seconds_before = seconds + now - self._born_at
            self._pacing.skip_until(max(schedule.round, self.neighbours.seen_idle), seconds)
            schedule.round -= bool(self._stages)  # the others wait for its first round
        self.neighbours.begin(now - self._seconds_before, now)
        self.state = "learning"
        self._plan_reports()
        self._tell(now)

    def _step_or_rest(self, now: float) -> float:
        """Gives the time to try again."""
        rest = self._rest
        if rest and not rest.ends(now, self.schedule.others_moved, self.neighbours.furthest):
            return rest.look_at(now)
        self._step(now)
        if rest and rest.hurries:
            self._pacing.hurry()
        return self._pacing.due

    def _changes_links(self, stages: Stages, now: float) -> bool:
        """Follow joins and retirements. Whether it has left, or must wait for a new link."""
        round_ = min(self.round + 1, self._config.rounds)
        if stages.follow(round_, self.seconds(now), now):
            self._tell(now)  # the launcher starts a newcomer on this news
        self._greet(stages.to_greet(now), now)
        if self._pacing.halt(round_, self.seconds(now)) == "crashed":  # even if the run is over
            self._enter("crashed", now)
        elif stages.waits and self.round < self._config.rounds:
            self._pacing.due = now + GREET_S
        else:
            return False
        return True

    def _step(self, now: float) -> None:
        neighbours, schedule, rounds = self.neighbours, self.schedule, self._config.rounds
        if schedule.catch_up(neighbours.furthest):
            self._notice("caught-up")
        if self._stages and self._changes_links(self._stages, now):
            return
        # A node that is cut off cannot learn that the others have ended.
        alone = neighbours.isolated
        if schedule.round >= rounds or (alone and schedule.turn >= rounds):
            self._enter("done" if self.sound else "diverged", now)
            return
        pacing = self._pacing
        if pacing.may_halt and (halt := pacing.halt(schedule.round + 1, self.seconds(now))):
            self._enter(halt, now)
            return
        # With nobody to wait for, it would race ahead of those that it will meet again.
        pacing.stepped(now, self._timeouts.round_s if alone else 0.0)
        if self._liars.named:
            self._liars.begin(schedule.round + 1, self.seconds(now))
        if not schedule.step(neighbours.peers, now):
            self._enter("diverged", now)
            return
        self._send_or_finish(now, schedule.sends)

    def _send_or_finish(self, now: float, sends: bool) -> None:
        schedule = self.schedule
        if sends:
            self._send(now)
        self._retry_at = math.inf
        if not schedule.open:
            self._after_step(now)
        elif self.neighbours.lossy:
            self._retry_s = self._timeouts.probe_s
            self._retry_at = now + self._retry_s
            self._upkeep_at = min(self._upkeep_at, self._retry_at)

    def _send(self, now: float) -> None:
        schedule, traffic = self.schedule, self.neighbours.traffic
        frames = schedule.exchange.frames(
            self.neighbours.peers, schedule.round, schedule.last_exchange, schedule.step_counts
        )
        self.outbox += frames
        traffic.sent += len(frames)
        for peer, data in frames:
            peer.sent_at = now
            traffic.bytes += len(data)

    def _after_step(self, now: float) -> None:
        round_ = self.schedule.round
        if round_ >= self._next_mark or round_ >= self._next_checkpoint:
            if not self.sound:
                self._enter("diverged", now)
                return
            if round_ >= self._next_mark:
                self._report(now, self.estimate)
            if round_ >= self._next_checkpoint:
                self._tell(now, traffic=self.neighbours.traffic_until(round_))
                self.events.append(self.snapshot(now))
            self._plan_reports()
        if self._pacing.times_restarts(round_):
            self._tell(now)

    def _plan_reports(self) -> None:
        every, rounds = self.spec.checkpoint_rounds, self._config.rounds
        self._next_mark = self.spec.marks.after(self.round) if self.round < rounds else rounds + 1
        self._next_checkpoint = rounds + 1
        if every and self.round < rounds:  # the last round has one too, to be carried on from
            self._next_checkpoint = min((self.round // every + 1) * every, rounds)

    def _enter(self, state: State, now: float) -> None:
        self.state, self.neighbours.paused = state, state == "paused"
        if state == "done":
            self._greet(self.neighbours.peers + (self._stages.others if self._stages else []), now)
        self._report(now, self.estimate if state == "done" else None)
        self._tell(now, last=state == "done")

    def _upkeep(self, now: float) -> None:
        neighbours, schedule, timeouts = self.neighbours, self.schedule, self._timeouts
        if (away_s := now - self._upkept_at) > self._upkeep_s + _AWAY_S:
            neighbours.extend_deadlines(away_s, now)
            self._born_at += away_s - self._upkeep_s
            timeouts.stalled(OWN_STALLS * away_s, now)
        self._upkept_at = now
        if rest := self._rest:
            delivered_at = max((peer.delivered_at for peer in neighbours.peers), default=-math.inf)
            timeouts.pause_s = rest.pause_s(now, delivered_at) if self.state == "learning" else 0.0
            patience_s, timeouts.patience_s = timeouts.patience_s, rest.patience_s(now)
            neighbours.extend_deadlines(max(patience_s - timeouts.patience_s, 0.0), now)
            self._tell_at = min(self._tell_at, now + timeouts.heartbeat_s)
        if self.state == "paused":
            seen = max(self.round + 1, neighbours.furthest, neighbours.seen_idle)
            if self._pacing.halt(seen, self.seconds(now)) != "paused":
                self._pacing.skip_until(seen, self.seconds(now))
                neighbours.extend_deadlines(math.inf, now)
                schedule.was_away = True
                self._enter("learning", now)
        elif now >= self._retry_at and (self.state == "joining" or schedule.open):
            cold = self.spec.restarted_at is not None
            peers = neighbours.peers
            self._greet([p for p in peers if schedule.open or cold or not p.knows_me], now)
            self._retry_s = min(1.5 * self._retry_s, timeouts.heartbeat_s)
            self._retry_at = now + self._retry_s
        if self.state == "learning":
            schedule.upkeep(neighbours.furthest, neighbours.isolated, now)
            neighbours.notice_silences(now, timeouts.deadline_s(now))
        self._greet(self._handshake.overdue(neighbours.peers, now, timeouts.heartbeat_s), now)
        if now >= self._tell_at and self.state != "done":
            self._report(now, None)
            self._tell(now)
        retries = self.state == "joining" or schedule.open
        self._upkeep_at = min(now + self._upkeep_s, self._retry_at if retries else math.inf)

    def _greet(self, peers: list[Peer] | set[Peer], now: float) -> None:
        if peers and self.state in ("joining", "learning", "done"):
            phase: Phase = self.state
            self.outbox += self._handshake.hellos(peers, phase, self.seconds(now), now)
        self.neighbours.asking.difference_update(list(peers))

    def _notice(self, event: str, neighbour: int | None = None) -> None:
        if event == "neighbour-back":
            self._pacing.hurry()
            self.rouse(self._upkept_at)
        self.events.append(Notice(event, self.spec.node, self.round, neighbour))

    def _report(self, now: float, estimate: Array | None) -> None:
        spec, lately_s = self.spec, max(self._timeouts.heartbeat_s, 3 * self._pacing.interval_s)
        resting_s = now - self._rest.active_at if self._rest else 0.0
        links = self.neighbours.table(now, 2 * lately_s + resting_s)
        who = (spec.run, spec.node, spec.incarnation)
        when = (self.round, self.seconds(now), self.schedule.step_log.recent)
        scores, sent = self._source.scores(), spec.earlier_bytes + self.neighbours.traffic.bytes
        report = Report(*who, self.state, *when, links, estimate, scores, sent)
        if isinstance(self._source, ScoredSource):
            report = replace(report, flow=self._source.flow, pause_s=self.pause_s)
        if self._liars.named:
            unscored = None if estimate is None else np.nan * estimate
            report = replace(report, consumed=[], estimate=unscored, scores={})
        self.events.append(report)

    def _tell(self, now: float, last: bool = False, traffic: Traffic | None = None) -> None:
        self._tell_at = now + max(self._timeouts.heartbeat_s, self._report_gap_s)
        if self.spec.accounted:
            estimate = self.estimate if last and self.state != "joining" else None
            when = (self.round, self.seconds(now))
            traffic = traffic or self.neighbours.traffic
            progress = self.schedule.step_log.progress(self.state, *when, traffic, estimate)
            self.events.append(replace(progress, liar=True) if self._liars.named else progress)

    def snapshot(self, now: float) -> Snapshot:
        """Valid between rounds; in async mode, at any time."""
        neighbours, step_counts = self.neighbours, self.schedule.step_counts
        return Snapshot(
            self.spec.node,
            self.spec.incarnation,
            self.round,
            self.schedule.turn,
            seconds=self.seconds(now),
            peers=np.array([peer.incarnation for peer in neighbours.peers], dtype=np.int64),
            step_counts=None if step_counts is None else step_counts.copy(),
            state={name: _floats(own) for name, own in self.learner.snapshot().items()},
        )


def _floats(value: object) -> Array:
    array = np.asarray(value)
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
