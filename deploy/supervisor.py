"""One light process on each host, which starts, watches and ends the others there.

It speaks with its launcher on standard input and output, so ssh and srun can carry it. It is its
own fork server: it has loaded what an agent needs, and has no thread and no ZeroMQ context. When
its input ends, or its lease, so does it, and every child with it.
"""

import contextlib
import gc
import os
import select
import selectors
import signal
import socket
from dataclasses import dataclass, field
from importlib import import_module

from peergrad.deploy import child
from peergrad.deploy.addresses import own_address
from peergrad.deploy.limits import raise_descriptor_limit
from peergrad.deploy.orders import (
    Exited,
    Kill,
    LoadSparse,
    Logged,
    Pulse,
    Ready,
    Said,
    Start,
    Started,
    Tell,
)
from peergrad.deploy.uplink import NEWS, ORDERS, READ_BYTES, Uplink
from peergrad.protocol.channel import Splitter, framed
from peergrad.protocol.packing import unpack

TICK_S = 0.25
MAX_UNSENT_BYTES = 64 * 2**20  # beyond this, children wait to be heard


@dataclass
class _Child:
    name: str
    pid: int
    channel: socket.socket
    log: socket.socket
    splitter: Splitter = field(default_factory=Splitter)


class Supervisor:
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink
        self._selector = selectors.DefaultSelector()
        self._selector.register(ORDERS, selectors.EVENT_READ)
        self._children: dict[str, _Child] = {}
        self._unfinished: Start | Tell | None = None  # the order that the next message is for

    def serve(self) -> None:
        raise_descriptor_limit()
        gc.freeze()  # or each child's collector would touch, and so copy, the pages that they share
        self._uplink.say(Ready(os.getpid(), own_address() if self._uplink.lease else None))
        try:
            while True:
                self._uplink.tend()
                for key in self._wait():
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

    def _wait(self) -> list[selectors.SelectorKey]:
        unsent = len(self._uplink.unsent)
        if unsent > MAX_UNSENT_BYTES:
            select.select([ORDERS], [NEWS], [], TICK_S)
            return []
        if unsent:
            self._selector.register(NEWS, selectors.EVENT_WRITE)
        ready = self._selector.select(TICK_S)
        if unsent:
            self._selector.unregister(NEWS)
        return [key for key, _ in ready]

    def _obey(self, message: bytearray) -> None:
        earlier, self._unfinished = self._unfinished, None
        if isinstance(earlier, Start):
            self._start(earlier, message)
        elif isinstance(earlier, Tell):
            if own := self._children.get(earlier.name):
                with contextlib.suppress(OSError):  # it is stopped or gone, and that will show
                    own.channel.sendall(b"".join(framed([message])))
        elif isinstance(
            order := unpack(message, Start, Tell, Kill, LoadSparse, Pulse), Start | Tell
        ):
            self._unfinished = order
        elif isinstance(order, Kill) and (own := self._children.get(order.name)):
            os.kill(own.pid, signal.SIGKILL)
        elif isinstance(order, LoadSparse):
            import_module("scipy.sparse")
            gc.freeze()
        elif isinstance(order, Pulse) and self._uplink.lease:
            self._uplink.lease.door = order.door

    def _start(self, order: Start, job: bytearray) -> None:
        if namesake := self._children.get(order.name):  # left over from the trial before
            os.kill(namesake.pid, signal.SIGKILL)
            self._bury(namesake)
        (channel, far_channel), (log, far_log) = socket.socketpair(), socket.socketpair()
        supervisor = os.getpid()
        if (pid := os.fork()) == 0:
            self._selector.close()
            for own in self._children.values():
                own.channel.close()
                own.log.close()
            channel.close()
            log.close()
            child.become(order.role, job, far_channel, far_log, supervisor)
        far_channel.close()
        far_log.close()
        own = self._children[order.name] = _Child(order.name, pid, channel, log)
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
        self._uplink.say(Exited(own.name, status))

    def _take(self, own: _Child, data: bytes, is_log: bool) -> None:
        if is_log:
            self._uplink.say(Logged(own.name, data.decode(errors="replace")))
            return
        for message in own.splitter.feed(data):
            self._uplink.say(Said(own.name), message)


def _read(end: socket.socket) -> bytes:
    try:
        return end.recv(READ_BYTES)
    except OSError:
        return b""
