"""An agent's part in `join` and `retire` faults: it changes its links as each stage begins.

In lock-step, both ends of a new link shake hands before the stage's first round, and a newcomer
takes the estimate that its donors had then. So every engine gives the same run.
"""

from collections.abc import Container
from dataclasses import replace
from typing import Protocol

import numpy as np

from peergrad.agents.neighbours import Neighbours
from peergrad.agents.peer import Peer
from peergrad.agents.spec import AgentSpec
from peergrad.agents.times import FAREWELL_S, GREET_S, NEW_LINK_S, UNANSWERED_S
from peergrad.learning.learner import Learner, migrated
from peergrad.protocol.faults.members import NodeStage
from peergrad.protocol.messages import Neighbourhood


class StagedAgent(Protocol):
    spec: AgentSpec
    neighbours: Neighbours
    learner: Learner

    def relink(
        self, neighbourhood: Neighbourhood, kept: Container[int], radius: float, now: float
    ) -> None: ...


class Stages:
    def __init__(self, agent: StagedAgent, whole: Neighbourhood, now: float) -> None:
        """`whole` has every neighbour that the node will ever have."""
        spec = agent.spec
        self._agent, self._whole, self._stages = agent, whole, spec.stages
        self._contacts = dict(zip(whole.neighbours, whole.contacts, strict=True))
        self._number, self._until = -1, now
        self._strangers: list[Peer] = []
        self._donors: set[int] = set()
        self._asks_around = False  # it is joining, and has every later neighbour too
        #: Neighbours of other stages. They are greeted for a while, since one that is paused learns
        #: the round in no other way.
        self.others: list[Peer] = []
        agent.neighbours.plan(whole.keys)
        if spec.snapshot:
            self._enter(int(migrated(spec.snapshot.state)["fault.stage"]), now)
            self._strangers = []
        else:
            round_, seconds = spec.restarted_at or (1, 0.0)
            self.follow(round_, seconds, now)
            if spec.restarted_at and not agent.neighbours.peers:  # resumed on the eve of its join
                self.follow(round_ + 1, seconds, now)
            self._donors = {*self._stages[self._number].donors}
        if spec.restarted_at:  # its address is new, to its later neighbours too
            self.others = [
                Peer(number, 0, at.address, at.key, 0)
                for number, at in self._contacts.items()
                if number not in agent.neighbours.by_number
            ]

    def follow(self, round_: int, seconds: float, now: float) -> bool:
        """Before this round's step. Whether its links have changed."""
        number, stages = self._number, self._stages
        while number + 1 < len(stages) and stages[number + 1].start.reached(round_, seconds):
            number += 1
        if changes := number > self._number or self._asks_around:
            self._enter(number, now)
        return changes

    def _enter(self, number: int, now: float) -> None:
        stage, peers = self._stages[number], self._agent.neighbours.peers
        # A link that was dropped in a stage that this node skipped has no state at its far end.
        passed = self._stages[self._number : number + 1] if self._number >= 0 else ()
        kept = {k for k in stage.neighbours if passed and all(k in s.neighbours for s in passed)}
        if self._asks_around:
            kept, self._asks_around = {*stage.neighbours}, False
        elif passed:
            before = self.others + peers
            self.others = [peer for peer in before if peer.number not in stage.neighbours]
        self._relink(stage, kept, now)
        self._number, self._until = number, now + NEW_LINK_S
        self._agent.learner.keep_for_faults(stage=np.float64(number))
        if number:
            self._strangers = [p for p in peers if p.number not in kept or p in self._strangers]

    def _relink(self, stage: NodeStage, kept: Container[int], now: float) -> None:
        for number, address in self._agent.neighbours.take_addresses().items():
            self._contacts[number] = replace(self._contacts[number], address=address)
        contacts = [self._contacts[other] for other in stage.neighbours]
        links = Neighbourhood(self._whole.nodes, stage.neighbours, stage.weights, contacts)
        self._agent.relink(links, kept, stage.laplacian_radius, now)

    def awaits_offers(self, now: float) -> bool:
        """While the node is joining. Once all its donors have made one, the others' are dropped."""
        neighbours, waited_s = self._agent.neighbours, now - self._until + NEW_LINK_S
        unanswered = not any(own.knows_me and own.phase != "joining" for own in neighbours.peers)
        cold = self._agent.spec.restarted_at and not self._agent.spec.snapshot
        if cold and unanswered and waited_s > UNANSWERED_S and not self._asks_around:
            # The run may have gone on to a stage in which it has other neighbours.
            stages, self._asks_around = self._stages[self._number :], True
            every = sorted({other for stage in stages for other in stage.neighbours})
            self._relink(
                replace(stages[0], neighbours=every, weights=[0.0] * len(every)), every, now
            )
        if not self._donors or waited_s > NEW_LINK_S / 2:
            return False
        return not neighbours.offers.keep_only(self._donors)

    @property
    def waits(self) -> bool:
        """Whether the next step must wait for the far end of a new link."""
        return bool(self._strangers) and self._agent.spec.config.lockstep

    def to_greet(self, now: float) -> list[Peer]:
        self._strangers = [
            peer
            for peer in self._strangers
            if now < self._until and not (peer.knows_me and peer.phase != "joining")
        ]
        due = [peer for peer in self._strangers if now - peer.greeted_at >= GREET_S / 2]
        if now < self._until:
            due += [peer for peer in self.others if now - peer.greeted_at >= FAREWELL_S]
        return due
