"""The launcher's end of one supervisor."""

import contextlib
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from peergrad.deploy.orders import Exited, Kill, Logged, Ready, Role, Said, Start, Started, Tell
from peergrad.protocol.channel import framed, read_blob
from peergrad.protocol.packing import Bytes, MalformedError, pack_parts, unpack
from peergrad.protocol.sockets import LOOPBACK

# -P keeps the current folder off the path, where a user's agents.py or random.py may lie.
LOCAL_COMMAND = (sys.executable, "-P", "-m", "peergrad.deploy.supervisor")


@dataclass(frozen=True)
class Lost:
    """The supervisor has gone, and its children with it."""

    reason: str = ""


class News(NamedTuple):
    host: "Host"
    message: Ready | Started | Said | Logged | Exited | Lost
    attached: bytearray | None = None


class Host:
    """A thread each way, so that a stalled host holds up neither the launcher nor the others."""

    def __init__(
        self,
        news: "queue.SimpleQueue[News | None]",
        name: str = "localhost",
        command: Sequence[str] = LOCAL_COMMAND,
    ) -> None:
        self.name = name
        self.listen_address = LOOPBACK
        self.contact_address: str | None = None
        self._news = news
        self._orders: queue.Queue[list[Bytes] | None] = queue.Queue()
        # In a session of its own, so that Ctrl-C reaches the launcher alone.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._write, self._read, self._read_errors)
        ]
        for thread in self._threads:
            thread.start()

    def start(self, name: str, role: Role, job: object) -> None:
        self.send(Start(name, role), job)

    def tell(self, name: str, message: object) -> None:
        self.send(Tell(name), message)

    def kill(self, name: str) -> None:
        self.send(Kill(name))

    def send(self, *messages: object) -> None:
        self._orders.put([part for message in messages for part in framed(pack_parts(message))])

    @property
    def backlog(self) -> int:
        """Orders that are not sent yet, each of which may hold a shard."""
        return self._orders.unfinished_tasks

    def close(self) -> None:
        self._orders.put(None)
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _write(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError), self.process.stdin as stream:
            while (parts := self._orders.get()) is not None:
                stream.writelines(parts)
                stream.flush()
                del parts
                self._orders.task_done()
                self._news.put(None)

    def _read(self) -> None:
        with self.process.stdout as stream:  # type: ignore[union-attr]
            try:
                while True:
                    message = unpack(read_blob(stream), Ready, Started, Said, Logged, Exited)  # type: ignore[arg-type]
                    attached = read_blob(stream) if isinstance(message, Said) else None  # type: ignore[arg-type]
                    self._news.put(News(self, message, attached))  # type: ignore[arg-type]
            except (EOFError, MalformedError) as error:
                self._threads[2].join(1)  # its last words say why
                self._news.put(News(self, Lost(str(error))))

    def _read_errors(self) -> None:
        with self.process.stderr as stream:  # type: ignore[union-attr]
            for line in stream:
                self._news.put(News(self, Logged("supervisor", line.decode(errors="replace"))))
