"""One light process on each host, which starts, watches and ends the others there.

It speaks with its launcher on standard input and output, so ssh and srun can carry it. It is its
own fork server: it has loaded what an agent needs, and has no thread and no ZeroMQ context. When
its input ends, or its lease, so does it, and every child with it.
"""

import contextlib
import gc
import os
import selectors
import signal
import socket
import sys
from dataclasses import dataclass
from importlib.metadata import version

for _library in ("OMP", "OPENBLAS", "MKL"):  # before NumPy loads: one process, one core
    os.environ[f"{_library}_NUM_THREADS"] = "1"

from peergrad.deploy import child  # noqa: E402
from peergrad.deploy.limits import raise_descriptor_limit  # noqa: E402
from peergrad.deploy.orders import (  # noqa: E402
    Exited,
    Kill,
    Lease,
    Logged,
    Ready,
    Said,
    Start,
    Started,
    Tell,
)
from peergrad.protocol.channel import LENGTH, framed_message, read_blob  # noqa: E402
from peergrad.protocol.packing import Bytes, unpack  # noqa: E402

READ_BYTES = 2**18


@dataclass
class _Child:
    name: str
    pid: int
    channel: socket.socket
    log: socket.socket
    unread: bytearray


class Supervisor:
    def __init__(self) -> None:
        self._orders = open(0, "rb", buffering=0, closefd=False)  # noqa: SIM115
        self._news = open(1, "wb", closefd=False)  # noqa: SIM115
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._orders, selectors.EVENT_READ)
        self._children: dict[str, _Child] = {}

    def serve(self) -> None:
        addresses = os.environ.get("SSH_CONNECTION", "").split()
        connection = (addresses[0], addresses[2]) if len(addresses) == 4 else None
        self._say(Ready(os.getpid(), version("peergrad"), connection))
        try:
            while True:
                self._news.flush()
                for key, _ in self._selector.select():
                    if key.data is None:
                        self._obey()
                    elif self._children.get(key.data.name) is key.data:
                        self._relay(key.data, key.fileobj is key.data.log)
        except (EOFError, BrokenPipeError):
            pass
        finally:
            for own in self._children.values():
                os.kill(own.pid, signal.SIGKILL)
            for own in self._children.values():
                os.waitpid(own.pid, 0)

    def _obey(self) -> None:
        order = unpack(read_blob(self._orders), Start, Tell, Kill, Lease)
        if isinstance(order, Start):
            self._start(order, read_blob(self._orders))
        elif isinstance(order, Tell):
            message = read_blob(self._orders)
            if own := self._children.get(order.name):
                with contextlib.suppress(OSError):  # it is stopped or gone, and that will show
                    own.channel.sendall(LENGTH.pack(len(message)) + message)
        elif isinstance(order, Kill) and (own := self._children.get(order.name)):
            os.kill(own.pid, signal.SIGKILL)
        elif isinstance(order, Lease):
            signal.alarm(order.seconds)  # it ends this process even inside a blocked write

    def _start(self, order: Start, job: bytearray) -> None:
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
        own = self._children[order.name] = _Child(order.name, pid, channel, log, bytearray())
        for end in (channel, log):
            end.settimeout(0.5)
            self._selector.register(end, selectors.EVENT_READ, own)
        self._say(Started(order.name, pid))

    def _relay(self, own: _Child, is_log: bool) -> None:
        if data := _read(own.log if is_log else own.channel):
            self._take(own, data, is_log)
            return
        for end in (own.channel, own.log):
            while data := _read(end):
                self._take(own, data, end is own.log)
            self._selector.unregister(end)
            end.close()
        del self._children[own.name]
        self._say(Exited(own.name, os.waitstatus_to_exitcode(os.waitpid(own.pid, 0)[1])))

    def _take(self, own: _Child, data: bytes, is_log: bool) -> None:
        if is_log:
            self._say(Logged(own.name, data.decode(errors="replace")))
            return
        own.unread += data
        while len(own.unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(own.unread)[0]
            if len(own.unread) < end:
                return
            self._say(Said(own.name), own.unread[:end])
            del own.unread[:end]

    def _say(self, message: object, attached: Bytes = b"") -> None:
        self._news.write(framed_message(message))
        self._news.write(attached)


def _read(end: socket.socket) -> bytes:
    try:
        return end.recv(READ_BYTES)
    except OSError:
        return b""


def main() -> None:
    raise_descriptor_limit()
    gc.freeze()  # or each child's collector would touch, and so copy, the pages that they share
    Supervisor().serve()
    sys.stderr.flush()
    os._exit(0)  # there is nobody to flush the last news to


if __name__ == "__main__":
    main()
