"""Which links and nodes the faults hit at a given moment: for one agent, or for a whole batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from peergrad.learning.arrays import Ints, Mask
from peergrad.protocol.draws import TICKS_PER_S, Keys, Outages, Uniforms, keys_of
from peergrad.protocol.faults import NODE_KINDS, Fault


class Hazard:
    """One fault on a row of places, which are directed links or nodes."""

    def __init__(self, fault: Fault, covers: Mask, keys: Keys) -> None:
        self.fault = fault
        self.covers = covers
        self.uniforms = Uniforms(keys)
        self._outages: Outages | None = None
        if fault.mean_up and fault.mean_down:
            slots = TICKS_PER_S if fault.mean_up.in_seconds else 1
            up, down = fault.mean_up.value * slots, fault.mean_down.value * slots
            self._outages = Outages(keys, 1 / up, 1 / down)
        elif fault.burst and 0 < fault.probability < 1:
            odds = fault.probability / (1 - fault.probability)
            self._outages = Outages(keys, odds / fault.burst, 1 / fault.burst)

    def hits(self, slot: int, round_: int, seconds: float, at: Any = slice(None)) -> Any:
        """Whether it strikes each place `at`, supposing it is in force. `slot` counts messages."""
        fault, covers = self.fault, self.covers[at]
        if self._outages:
            if fault.mean_up:
                slot = int(seconds * TICKS_PER_S) if fault.mean_up.in_seconds else round_
            return covers & self._outages.at(slot)[at]
        if fault.kind in ("loss", "duplicate", "corrupt"):
            return covers & (self.uniforms.at(slot)[at] < fault.probability)
        return covers

    def delay(self, slot: int, at: Any = slice(None)) -> Any:
        """Uniform between the fault's bounds: in seconds, or in whole rounds."""
        shortest, longest, draw = (
            self.fault.shortest,
            self.fault.longest,
            self.uniforms.at(slot)[at],
        )
        if longest.in_seconds:
            return shortest.value + draw * (longest.value - shortest.value)
        return shortest.value + np.floor(draw * (longest.value - shortest.value + 1))


def link_hazards(
    faults: Sequence[Fault], seed: int, trials: int | Ints, senders: Ints, receivers: Ints
) -> list[Hazard]:
    hazards = []
    for fault in faults:
        if fault.kind not in NODE_KINDS and (covers := covered(fault, senders, receivers)).any():
            ends = (senders, receivers)
            if fault.mean_up:  # a link that fails does so both ways at once
                ends = (np.minimum(*ends), np.maximum(*ends))
            hazards.append(Hazard(fault, covers, keys_of(seed, fault.key, trials, *ends)))
    return hazards


def covered(fault: Fault, senders: Ints, receivers: Ints) -> Mask:
    """Which of these directed links a link fault names."""
    if fault.kind == "partition":
        inside = np.isin(senders, fault.nodes or ())
        crossing: Mask = inside != np.isin(receivers, fault.nodes or ())
        return crossing & inside if fault.one_way else crossing
    if fault.links is None:
        return senders < receivers if fault.one_way else np.ones(len(senders), dtype=bool)
    named = [*fault.links, *(() if fault.one_way else ((b, a) for a, b in fault.links))]
    return np.isin((senders << 32) + receivers, [(a << 32) + b for a, b in named])


class NodeWeather:
    """The node faults of some nodes."""

    def __init__(self, faults: Sequence[Fault], seed: int, trials: int | Ints, nodes: Ints) -> None:
        self._nowhere = np.zeros(len(nodes), dtype=bool)
        self.hazards = []
        for fault in faults:
            covers = ~self._nowhere if fault.nodes is None else np.isin(nodes, fault.nodes)
            if fault.kind in NODE_KINDS and covers.any():
                self.hazards.append(Hazard(fault, covers, keys_of(seed, fault.key, trials, nodes)))

    def under(self, kind: str, round_: int, seconds: float) -> Mask:
        """Which nodes are crashed, paused or slow."""
        struck = self._nowhere
        for hazard in self.hazards:
            if hazard.fault.kind == kind and hazard.fault.in_force(round_, seconds):
                struck = struck | hazard.hits(round_, round_, seconds)
        return struck
