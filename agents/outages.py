"""Sitting out a short outage of the network between hosts, instead of giving up on a neighbour.

Each host's agents would otherwise race on by themselves, and could use up every round in the
seconds that the network is away. Only lost packets count: a neighbour that is dead, stopped or
behind a scheduled fault is given up as quickly as on one machine.
"""

import asyncio
import contextlib
import math
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from peergrad.agents.peer import Peer
from peergrad.agents.times import AFTERMATH_S, HEARTBEAT_S, LONGEST_OUTAGE_S, SILENCE_S
from peergrad.protocol.addresses import host_of

_RETRANSMITS = 2  # the byte of struct tcp_info that counts time-outs since the last progress
_THIN_LINEAR_TIMEOUTS, _RTO_MAX_MS, _RTO_MIN_US = 16, 44, 45  # the last two since Linux 6.15
_QUICK_RETRIES = (
    (_THIN_LINEAR_TIMEOUTS, 1),
    (_RTO_MAX_MS, 1000),
    # Added to the measured round trip. The least that is allowed depends on the kernel's tick.
    *((_RTO_MIN_US, least_us) for least_us in (20_000, 8000, 2000)),
)


class Connections:
    """The TCP connections under ZeroMQ, which does not hand them out, by their numeric address.

    TCP turns a lost packet into a pause of at least 200 ms, doubled at each further loss. Lock-step
    rounds wait for the slowest link, so a few per cent of loss would all but stop them.
    """

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._scanned_at = -SILENCE_S

    def nudge(self, address: str, now: float) -> bool:
        """Have the connection retry quickly from now on. Says whether its packets are being lost.

        A process that is slow, stopped or dead loses none: its host still answers for it.
        """
        if sys.platform != "linux":
            return False
        if address not in self._descriptors and now - self._scanned_at >= SILENCE_S:
            self._scanned_at, self._descriptors = now, dict(_connected())
        if (descriptor := self._descriptors.get(address)) is None:
            return False
        with contextlib.suppress(OSError), _borrow(descriptor) as connection:
            if _address_of(connection) == address:  # or the descriptor has been used again
                for option, value in _QUICK_RETRIES:
                    with contextlib.suppress(OSError):
                        connection.setsockopt(socket.IPPROTO_TCP, option, value)
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)
                return info[_RETRANSMITS] > 0
        del self._descriptors[address]
        return False


def _connected() -> Iterator[tuple[str, int]]:
    for entry in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            if entry.is_socket():
                with _borrow(int(entry.name)) as connection:
                    yield _address_of(connection), int(entry.name)


def _borrow(descriptor: int) -> socket.socket:
    """A duplicate, so that closing it leaves ZeroMQ's open."""
    # Unless told that it is non-blocking already, Python makes it so under a default timeout,
    # and with it the original, which may be the host program's.
    kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
    return socket.fromfd(descriptor, socket.AF_INET6, kind)  # room for either address


def _address_of(connection: socket.socket) -> str:
    match connection.getpeername():
        case (ip, port):
            return f"tcp://{ip}:{port}"
        case (ip, port, _, _):
            return f"tcp://[{ip}]:{port}"
    return ""


class Outages:
    def __init__(self, peers: Sequence[Peer], own_address: str) -> None:
        self._peers, self._own_host = peers, host_of(own_address)
        self._connections = Connections()
        self._spans: dict[Peer, tuple[float, float]] = {}  # first and last seen losing packets
        self._excused_at = -math.inf

    async def sit_out(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self.look(time.monotonic())

    def look(self, now: float) -> None:
        for peer in self._peers:
            if peer.heard_at > self._excused_at and now - peer.heard_at < HEARTBEAT_S / 2:
                self._spans.pop(peer, None)
            elif host_of(peer.address) != self._own_host and self._is_cut_off(peer, now):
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
        return now < min(last + max(last - first, AFTERMATH_S), first + LONGEST_OUTAGE_S)
