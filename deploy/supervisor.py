"""One light process on each host, which starts, watches and ends the others there.

It speaks with its launcher on standard input and output, so ssh and srun can carry it. It is its
own fork server: it has loaded what an agent needs, and has no thread and no ZeroMQ context. When
its input ends, or its lease, so does it, and every child with it.
"""

import asyncio
import contextlib
import gc
import logging
import os
import select
import selectors
import signal
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import numpy.random

from peergrad.agents import service as agent
from peergrad.base.errors import PeergradError
from peergrad.base.machine import naming_limits, raise_descriptor_limit
from peergrad.base.process import when_orphaned
from peergrad.deploy.host_progress import HostProgress
from peergrad.deploy.lease import PULSE_S, Lease
from peergrad.deploy.orders import (
    Exited,
    Failure,
    Kill,
    Logged,
    Preload,
    Pulse,
    Ready,
    Role,
    Said,
    Spawn,
    Started,
    Tell,
)
from peergrad.protocol.addresses import own_address
from peergrad.protocol.messages import Progress, Snapshot
from peergrad.protocol.packing import Bytes, MalformedError, prepare_records, unpack
from peergrad.protocol.pipe import Parent, Splitter, framed, framed_message

if TYPE_CHECKING:
    from peergrad.deploy.cipher import StreamCipher

ORDERS, NEWS = 0, 1  # descriptors
READ_BYTES = 2**18
TICK_S = 0.25
MAX_UNSENT_BYTES = 64 * 2**20  # beyond this, children wait to be heard
log = logging.getLogger("peergrad")


class Uplink:
    """Its methods raise EOFError once the launcher has gone, or is out of reach."""

    def __init__(self, remote: bool, cipher: "StreamCipher | None") -> None:
        self.lease = Lease(time.monotonic()) if remote else None
        self.unsent = bytearray()
        self._cipher, self._splitter = cipher, Splitter()
        self._pulsed_at = time.monotonic()
        os.set_blocking(ORDERS, False)
        os.set_blocking(NEWS, False)

    def say(self, message: object, attached: Bytes = b"") -> None:
        for part in (framed_message(message), *(framed([attached]) if attached else ())):
            self.unsent += b"".join(self._cipher.encrypt(part)) if self._cipher else part

    def receive(self) -> Iterator[bytearray]:
        try:
            data = os.read(ORDERS, READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        if self.lease:  # any bytes count: pulses queue behind a large shard
            self.lease.renew(time.monotonic())
        yield from self._splitter.feed(self._cipher.decrypt(data) if self._cipher else data)

    def tend(self) -> None:
        """Send what the stream will take, and keep the lease."""
        now = time.monotonic()
        if self.lease and self.lease.lapsed(now):
            raise EOFError
        if self.lease and not self.unsent and now - self._pulsed_at >= PULSE_S:
            self._pulsed_at = now
            self.say(Pulse())
        try:
            with contextlib.suppress(BlockingIOError):
                while self.unsent:
                    del self.unsent[: os.write(NEWS, self.unsent)]
        except ConnectionError:
            raise EOFError from None


@dataclass
class _Child:
    name: str
    pid: int
    channel: socket.socket
    log: socket.socket
    progress: HostProgress  # of its trial
    node: int | None = None  # once it has told of its progress
    splitter: Splitter = field(default_factory=Splitter)


class Supervisor:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._selector = selectors.DefaultSelector()
        self._selector.register(ORDERS, selectors.EVENT_READ)
        self._children: dict[str, _Child] = {}
        self._unfinished: Spawn | Tell | None = None  # the order that the next message is for
        self._progress = HostProgress("", uplink.say, time.monotonic())

    def serve(self) -> None:
        raise_descriptor_limit()
        prepare_records()
        gc.freeze()  # or each child's collector would touch, and so copy, the pages that they share
        self._uplink.say(Ready(os.getpid(), own_address() if self._uplink.lease else None))
        try:
            while True:
                due_s = self._progress.tend(time.monotonic())
                self._uplink.tend()
                for key in self._wait(min(due_s, TICK_S)):
                    if key.data and (own := self._children.get(key.data.name)) and own is key.data:
                        self._relay(own, key.fileobj is own.log)
                for message in self._uplink.receive():  # last, so that the lease is up to date
                    self._obey(message)
                    del message  # or the next child would inherit this one's shard
        except EOFError:
            pass
        finally:
            for own in self._children.values():
                os.kill(own.pid, signal.SIGKILL)
            for own in self._children.values():
                os.waitpid(own.pid, 0)

    def _wait(self, timeout_s: float) -> list[selectors.SelectorKey]:
        unsent = len(self._uplink.unsent)
        if unsent > MAX_UNSENT_BYTES:
            select.select([ORDERS], [NEWS], [], TICK_S)
            return []
        if unsent:
            self._selector.register(NEWS, selectors.EVENT_WRITE)
        ready = self._selector.select(timeout_s)
        if unsent:
            self._selector.unregister(NEWS)
        return [key for key, _ in ready]

    def _obey(self, message: bytearray) -> None:
        earlier, self._unfinished = self._unfinished, None
        if isinstance(earlier, Spawn):
            self._start(earlier, message)
        elif isinstance(earlier, Tell):
            if own := self._children.get(earlier.name):
                with contextlib.suppress(OSError):  # it is stopped or gone, and that will show
                    own.channel.sendall(b"".join(framed([message])))
        elif isinstance(order := unpack(message, Spawn, Tell, Kill, Preload, Pulse), Spawn | Tell):
            self._unfinished = order
        elif isinstance(order, Kill) and (own := self._children.get(order.name)):
            os.kill(own.pid, signal.SIGKILL)
        elif isinstance(order, Preload):
            import_module(order.module)
            gc.freeze()
        elif isinstance(order, Pulse) and self._uplink.lease:
            self._uplink.lease.endpoint = order.endpoint

    def _start(self, order: Spawn, job: bytearray) -> None:
        if namesake := self._children.get(order.name):  # left over from the trial before
            os.kill(namesake.pid, signal.SIGKILL)
            self._bury(namesake)
        if order.run != self._progress.run:
            self._progress = HostProgress(order.run, self._uplink.say, time.monotonic())
        (channel, far_channel), (log, far_log) = socket.socketpair(), socket.socketpair()
        supervisor = os.getpid()
        if (pid := os.fork()) == 0:
            self._selector.close()
            for own in self._children.values():
                own.channel.close()
                own.log.close()
            channel.close()
            log.close()
            _become(order, job, far_channel, far_log, supervisor)
        far_channel.close()
        far_log.close()
        own = self._children[order.name] = _Child(order.name, pid, channel, log, self._progress)
        for end in (channel, log):
            end.settimeout(0.5)
            self._selector.register(end, selectors.EVENT_READ, own)
        self._uplink.say(Started(order.name, pid))

    def _relay(self, own: _Child, is_log: bool) -> None:
        if data := _read(own.log if is_log else own.channel):
            self._take(own, data, is_log)
        else:
            self._bury(own)

    def _bury(self, own: _Child) -> None:
        for end in (own.channel, own.log):
            while data := _read(end):
                self._take(own, data, end is own.log)
            self._selector.unregister(end)
            end.close()
        del self._children[own.name]
        status = os.waitstatus_to_exitcode(os.waitpid(own.pid, 0)[1])
        if own.node is not None:
            own.progress.exited(own.node, time.monotonic())
        self._uplink.say(Exited(own.name, status))

    def _take(self, own: _Child, data: bytes, is_log: bool) -> None:
        if is_log:
            self._uplink.say(Logged(own.name, data.decode(errors="replace")))
            return
        for message in own.splitter.feed(data):
            try:
                told: object = unpack(message, Progress, Snapshot)
            except MalformedError:  # any other kind is for the launcher
                self._uplink.say(Said(own.name), message)
                continue
            if isinstance(told, Progress):
                own.node = told.node
                own.progress.progress(told, time.monotonic())
            elif isinstance(told, Snapshot):
                own.progress.snapshot(told, message, time.monotonic())


def _read(end: socket.socket) -> bytes:
    try:
        return end.recv(READ_BYTES)
    except OSError:
        return b""


def _become(
    order: Spawn, job: bytearray, channel: socket.socket, output: socket.socket, supervisor: int
) -> NoReturn:
    """A child, from the fork to its exit."""
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        when_orphaned(signal.SIGKILL)  # on other systems, the end of the channel tells it
        if os.getppid() == supervisor:
            logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
            order.placement.take(order.role)
            np.random.seed()
            status = asyncio.run(_serve(order.role, job, channel))
        sys.stdout.flush()
    finally:
        os._exit(status)


async def _serve(role: Role, job: bytearray, channel: socket.socket) -> int:
    parent = await Parent.on(channel)
    try:
        with naming_limits():
            await _serve_as(role, job, parent)
    except Exception as error:
        log.exception("failed")
        parent.say(Failure(str(error) if isinstance(error, PeergradError) else repr(error)))
        await parent.flush()
        return 1
    return 0


async def _serve_as(role: Role, job: bytearray, parent: Parent) -> None:
    if role == "agent":
        await agent.serve(unpack(job, agent.AgentJob, shared=True), parent)
    elif role == "coordinator":
        from peergrad.coordinator import service

        await service.serve(unpack(job, service.CoordinatorJob), parent)
    elif role == "probe":
        from peergrad.deploy import probe

        await probe.serve(unpack(job, probe.ProbeJob), parent)
    else:
        from peergrad.monitor import service as monitor

        await monitor.serve(unpack(job, monitor.MonitorJob, shared=True), parent)
