"""Connects an agent to ZeroMQ, on an asyncio loop.

A round costs system calls and wake-ups far more than arithmetic. So the sockets are plain ones,
drained from the loop's reader callback, and a step is taken inside that callback. An agent that has
its process to itself also waits on the socket directly, and returns to the loop between bursts.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable

import numpy as np
import zmq
import zmq.backend

from peergrad.agents.agent import AgentCore
from peergrad.agents.outages import Outages
from peergrad.agents.peer import Peer
from peergrad.agents.spec import AgentSpec
from peergrad.agents.times import LONGEST_BURST_S, SHARED_BURST_S, SHORTEST_BURST_S, SILENCE_S
from peergrad.base.errors import RunError
from peergrad.protocol.frames import LARGE_BYTES, MAX_HEADER_BYTES, Codec
from peergrad.protocol.messages import Contact, Notice, Progress, Report, Snapshot, Steer
from peergrad.protocol.packing import Bytes, pack
from peergrad.protocol.sockets import Socket, Sockets, readable

log = logging.getLogger("peergrad.agent")
WAITS_IN_A_BURST = 25
FRAMES_PER_DRAIN = 256  # a flood must not keep an agent from stepping
_BLOCK_MS, _STEADY_BLOCK_MS = 10, 100
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), int(zmq.EVENTS), int(zmq.POLLIN)
_NO_LINK = ("", None)
_send: Callable[..., object] = zmq.backend.Socket.send  # without the wrapper for draft socket types

Event = Progress | Notice | Snapshot
Sink = Callable[[Event], None]  # it must not block
Receiver = Callable[[Bytes, float, str | None], None]  # a frame, the time, and the sender's key


def frame_limit(spec: AgentSpec, nodes: int) -> int:
    """What to bind an agent's socket with, before the agent exists."""
    return MAX_HEADER_BYTES + Codec.of(spec.run, spec.config, nodes).max_frame_bytes


class Runtime:
    def __init__(
        self,
        agent: AgentCore,
        sockets: Sockets,
        inbox: Socket,
        address: str,
        limit: int,
        sink: Sink,
        owns_loop: bool,
        receive: Receiver,
    ) -> None:
        """`inbox` is a bound PULL socket, reached at `address`. No frame is over `limit` bytes."""
        self.agent, self._deliver = agent, receive
        self._sockets, self._inbox, self._address, self._limit = sockets, inbox, address, limit
        self._sink, self._owns_loop = sink, owns_loop
        self._encrypted = bool(inbox.curve_server)
        self._large = 8 * agent.spec.config.model.size >= LARGE_BYTES
        self._links: dict[Peer, tuple[str, Socket | None]] = {}
        self._monitor: Socket | None = None
        self._timer: asyncio.Handle | None = None
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._block_ms = 0

    def report_to(self, monitor: Contact | None) -> None:
        if self._monitor:
            self._monitor.close()
        self._monitor = self._sockets.connect(zmq.XPUB, monitor, self._limit) if monitor else None

    def tell_monitor(self, message: object) -> None:
        if self._monitor:
            self._monitor.send(pack(message), _NOBLOCK)

    async def await_subscription(self) -> None:
        """Reports are dropped until the monitor has subscribed, which may outlast a short run."""
        if self._monitor:
            await readable(self._monitor, SILENCE_S)  # and no longer, since it may be dead

    async def run(self) -> None:
        """Until `stop`, or until a fault crashes the node."""
        descriptor = self._inbox.fileno()
        self._loop.add_reader(descriptor, self._wake)
        self._wake()
        outages = Outages(self.agent.neighbours.peers, self._address)
        watching = asyncio.create_task(outages.sit_out())
        try:
            await self._ended
        finally:
            watching.cancel()
            self._ended.cancel()
            self._loop.remove_reader(descriptor)
            if self._timer:
                self._timer.cancel()

    def close(self) -> None:
        """Its own sockets, so that another runtime can take over the inbox."""
        self.report_to(None)
        for peer in [*self._links]:
            self._hang_up(peer)

    def _hang_up(self, peer: Peer) -> None:
        if (socket := self._links.pop(peer, _NO_LINK)[1]) is not None:
            socket.close()

    def steer(self, steer: Steer) -> None:
        self.agent.steer(steer)
        self._wake()

    def relink(self) -> None:
        """After `AgentCore.relink`. A neighbour that never answered may have refused the key."""
        for peer in [*self._links]:
            if peer not in self.agent.neighbours.peers or not peer.knows_me:
                self._hang_up(peer)
        self._wake()

    def stop(self) -> None:
        if not self._ended.done():
            self._drain()
            self.agent.stop(time.monotonic())
            self._flush()
            self._ended.set_result(None)

    def _wake(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._ended.done():
            return
        try:
            with np.errstate(all="ignore"):  # divergence is noticed, and reported, by the agent
                self._burst()
        except Exception as error:
            self._ended.set_exception(error)
            return
        if self.agent.state == "crashed":
            self._ended.set_result(None)
        # The descriptor is edge-triggered: it says nothing of frames that are already queued.
        elif self._readable():
            self._timer = self._loop.call_soon(self._wake)
        else:
            delay_s = max(self.agent.wake_at - time.monotonic(), 0.0)
            self._timer = self._loop.call_later(delay_s, self._wake)

    def _burst(self) -> None:
        agent, neighbours, clock = self.agent, self.agent.neighbours, time.monotonic
        # Waiting on the socket may overrun `wake_at`, which only delays and probes would mind.
        steady = not (neighbours.lossy or neighbours.injector.active_faults)
        margin_s, block_ms = (0.0, _STEADY_BLOCK_MS) if steady else (_BLOCK_MS / 1000, _BLOCK_MS)
        if block_ms != self._block_ms:
            self._inbox.rcvtimeo = self._block_ms = block_ms
        burst_s = WAITS_IN_A_BURST * agent.schedule.timeouts.typical_wait_s
        burst_s = min(max(burst_s, SHORTEST_BURST_S), LONGEST_BURST_S)
        until = clock() + (burst_s if self._owns_loop else SHARED_BURST_S)
        self._drain()
        while True:
            agent.advance(now := clock())
            self._flush()
            if now >= until or agent.state != "learning":
                return
            if agent.wake_at <= now:
                if not agent.spec.config.lockstep and self._owns_loop:
                    os.sched_yield()  # or one async agent takes many steps while the rest queue
                self._drain()
            elif agent.schedule.awaited and self._owns_loop and agent.wake_at > now + margin_s:
                try:
                    self._wait()
                except zmq.Again:
                    return
            else:
                return

    def _wait(self) -> None:
        """For the open round's estimates."""
        agent, clock = self.agent, time.monotonic
        for _ in range(len(agent.schedule.awaited)):
            data, key = self._receive()
            self._deliver(data, now := clock(), key)
            if not agent.schedule.awaited or now > agent.wake_at:
                break

    def _readable(self) -> bool:
        return bool(self._inbox.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def _drain(self) -> None:
        for _ in range(FRAMES_PER_DRAIN):
            if not self._readable():
                return
            data, key = self._receive(_NOBLOCK)
            self._deliver(data, time.monotonic(), key)

    def _receive(self, flags: int = 0) -> tuple[Bytes, str | None]:
        if self._encrypted or self._large:
            frame = self._inbox.recv(flags, copy=False)
            key = str(frame.get("User-Id")) if self._encrypted else None
            return frame.buffer if self._large else frame.bytes, key
        return self._inbox.recv(flags), None

    def _post(self, frames: list[tuple[Peer, Bytes]]) -> None:
        for peer, data in frames:
            address, socket = self._links.get(peer, _NO_LINK)
            if address != peer.address:
                socket = self._reconnect(peer)
            try:
                if socket is not None:
                    _send(socket, data, _NOBLOCK, not self._large)
            except zmq.Again:
                pass  # it is away, or its queue is full: to the algorithm, a lost message

    def _flush(self) -> None:
        agent = self.agent
        self._post(agent.outbox)
        agent.outbox.clear()
        for event in agent.events:
            if isinstance(event, Report):
                self.tell_monitor(event)
            else:
                self._sink(event)
        agent.events.clear()

    def _reconnect(self, peer: Peer) -> Socket | None:
        self._hang_up(peer)
        try:
            socket = self._sockets.connect(zmq.PUSH, Contact(peer.address, peer.key), self._limit)
        except RunError as error:
            log.warning("node %d: %s", peer.number, error)
            socket = None
        self._links[peer] = (peer.address, socket)
        return socket
