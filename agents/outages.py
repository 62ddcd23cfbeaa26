"""Sitting out a short outage of the network between hosts, instead of giving up on a neighbour.

Each host's agents would otherwise race on by themselves, and could use up every round in the
seconds that the network is away. Only lost packets count: a neighbour that is dead, stopped or
behind a scheduled fault is given up as quickly as on one machine.
"""

import asyncio
import math
import time
from collections.abc import Sequence

from peergrad.agents.peer import Peer
from peergrad.protocol.tcp import Connections

LONGEST_WAIT_S = 10.0
LOOK_S = 0.2
_LEAST_AFTERMATH_S = 1.5  # the way back retries on a timer of its own


class Outages:
    def __init__(self, peers: Sequence[Peer], own_address: str) -> None:
        self._peers, self._own_host = peers, _host_of(own_address)
        self._connections = Connections()
        self._spans: dict[Peer, tuple[float, float]] = {}  # first and last seen losing packets
        self._excused_at = -math.inf

    async def sit_out(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(LOOK_S)
            self.look(time.monotonic())

    def look(self, now: float) -> None:
        for peer in self._peers:
            if peer.heard_at > self._excused_at and now - peer.heard_at < LOOK_S / 2:
                self._spans.pop(peer, None)
            elif _host_of(peer.address) != self._own_host and self._is_cut_off(peer, now):
                peer.heard_at = now
        self._excused_at = now

    def _is_cut_off(self, peer: Peer, now: float) -> bool:
        if peer.heard_at > self._excused_at:
            self._spans.pop(peer, None)
        if self._connections.nudge(peer.address, now):
            self._spans[peer] = self._spans.get(peer, (now, now))[0], now
        if peer not in self._spans:
            return False
        first, last = self._spans[peer]
        # TCP doubles its pauses, so the way back may need as long again.
        return now < min(last + max(last - first, _LEAST_AFTERMATH_S), first + LONGEST_WAIT_S)


def _host_of(address: str) -> str:
    return address.rpartition(":")[0]
