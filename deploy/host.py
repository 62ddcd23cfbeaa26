"""The launcher's end of one supervisor."""

import contextlib
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import TYPE_CHECKING, NamedTuple, cast

from peergrad.deploy.greeting import LOGGED_IN, Greeting, greeting_in
from peergrad.deploy.lease import Lease
from peergrad.deploy.orders import (
    Exited,
    Kill,
    Logged,
    Pulse,
    Ready,
    Role,
    Said,
    Start,
    Started,
    Tell,
)
from peergrad.protocol.channel import Splitter, framed
from peergrad.protocol.packing import Bytes, MalformedError, pack_parts, unpack

if TYPE_CHECKING:
    from peergrad.deploy.seal import Seal

READ_BYTES = 2**18
MAX_LINE_BYTES = 4096
MAX_LINES_BEFORE_GREETING = 1000


@dataclass(frozen=True)
class Lost:
    """The supervisor has gone, and its children with it."""

    reason: str


class News(NamedTuple):
    host: "Host"
    message: Ready | Started | Said | Logged | Exited | Lost
    attached: bytearray | None = None


class Host:
    """A thread each way, so that a stalled host holds up neither the launcher nor the others."""

    def __init__(self, news: "queue.SimpleQueue[News | None]", name: str) -> None:
        self.name = name
        self.answered = False
        self.greeting: Greeting | None = None
        self.lease: Lease | None = None  # from when it is ready
        self.lost: Lost | None = None
        self.last_lines: deque[str] = deque(maxlen=3)  # that were not messages
        self.process: subprocess.Popen[bytes] | None = None
        self._news = news
        self._orders: queue.Queue[list[Bytes] | None] = queue.Queue()
        self._losing = threading.Lock()

    def open(self, command: Sequence[str], seal: "Seal | None" = None) -> None:
        """With a seal, send nothing until it is ready."""
        self._seal, pipe = seal, subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches the launcher alone.
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self._errors = threading.Thread(target=self._read_errors, args=[self.process], daemon=True)
        self._errors.start()
        for work in (self._write, self._read):
            threading.Thread(target=work, args=[self.process], daemon=True).start()

    def start(self, name: str, role: Role, job: object) -> None:
        self.send(Start(name, role), job)

    def tell(self, name: str, message: object) -> None:
        self.send(Tell(name), message)

    def kill(self, name: str) -> None:
        self.send(Kill(name))

    def send(self, *messages: object) -> None:
        if not self.lost:
            self._orders.put([part for each in messages for part in framed(pack_parts(each))])

    @property
    def backlog(self) -> int:
        """Orders that are not sent yet, each of which may hold a shard."""
        return self._orders.unfinished_tasks

    def give_up(self, reason: str) -> None:
        with self._losing:
            if self.lost:
                return
            self.lost = Lost(reason)
        if self.process:
            self.process.kill()
        self._news.put(News(self, self.lost))

    def hang_up(self) -> None:
        """End its input, upon which it ends itself and its children."""
        self._orders.put(None)

    def wait_until_gone(self, deadline: float) -> None:
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(max(deadline - time.monotonic(), 0) if self.greeting else 0)
            self.process.kill()
            self.process.wait()

    def _write(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        with contextlib.suppress(OSError), process.stdin as stream:
            while (parts := self._orders.get()) is not None:
                while parts:
                    stream.writelines(self._seal.close(parts[0]) if self._seal else parts[:1])
                    del parts[0]
                stream.flush()
                self._orders.task_done()
                self._news.put(None)

    def _read(self, process: subprocess.Popen[bytes]) -> None:
        reason = "the connection ended"
        with cast(BufferedReader, process.stdout) as stream:
            try:
                self._read_greeting(stream)
                self._read_news(self._messages(stream))
            except MalformedError as error:
                reason = str(error)
        self._errors.join(1)  # its last words and its status say why
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        self.give_up(reason)

    def _read_greeting(self, stream: BufferedReader) -> None:
        for _ in range(MAX_LINES_BEFORE_GREETING):
            if not (line := stream.readline(MAX_LINE_BYTES)):
                return
            if greeting := greeting_in(line):
                self.answered, self.greeting = True, greeting
                if self._seal:
                    self._seal.meet(greeting.key)
                return
            if line.rstrip().endswith(LOGGED_IN.encode()):
                self.answered = True
            else:
                self._log(line)
        raise MalformedError(f"it printed over {MAX_LINES_BEFORE_GREETING:,} lines of other text")

    def _messages(self, stream: BufferedReader) -> Iterator[bytearray]:
        splitter = Splitter()
        while (data := stream.read1(READ_BYTES)) and not self.lost:
            if self.lease:
                self.lease.renew(time.monotonic())
            yield from splitter.feed(self._seal.open(data) if self._seal else data)

    def _read_news(self, messages: Iterator[bytearray]) -> None:
        for data in messages:
            message = unpack(data, Ready, Started, Said, Logged, Exited, Pulse)
            if isinstance(message, Ready):
                self.lease = Lease(time.monotonic())
            if isinstance(message, Ready | Started | Logged | Exited):
                self._news.put(News(self, message))
            elif isinstance(message, Said) and (attached := next(messages, None)):
                self._news.put(News(self, message, attached))

    def _read_errors(self, process: subprocess.Popen[bytes]) -> None:
        with cast(BufferedReader, process.stderr) as stream:
            while line := stream.readline(MAX_LINE_BYTES):
                self._log(line)

    def _log(self, line: bytes) -> None:
        text = line.decode(errors="replace")
        if text.strip():
            self.last_lines.append(text.strip()[:300])
        self._news.put(News(self, Logged("supervisor", text)))
