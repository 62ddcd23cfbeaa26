"""The supervisors of a run, and the launcher's end of each."""

import contextlib
import os
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, Self, cast

from peergrad.base.files import socket_folder
from peergrad.deploy import supervise
from peergrad.deploy.cost import check_fit, this_machine
from peergrad.deploy.lease import Lease
from peergrad.deploy.orders import (
    Exited,
    Logged,
    Pulse,
    Ready,
    Said,
    Started,
    Summary,
    Tell,
)
from peergrad.deploy.supervise import LOGGED_IN, Greeting, greeting_in
from peergrad.graphs.network import Network
from peergrad.protocol.packing import Bytes, MalformedError, pack_parts, unpack
from peergrad.protocol.pipe import Splitter, framed
from peergrad.protocol.sockets import KeyPair, ListenConfig
from peergrad.results.folder import RunFolder
from peergrad.results.trial import Trial

if TYPE_CHECKING:
    from peergrad.deploy.cipher import StreamCipher

READ_BYTES = 2**18
MAX_LINE_BYTES = 4096
MAX_LINES_BEFORE_GREETING = 1000
HOME = "localhost"
_CLOSING_S = 2.0


@dataclass(frozen=True)
class Lost:
    """The supervisor has gone, and its children with it."""

    reason: str


class News(NamedTuple):
    host: "Host"
    message: Ready | Started | Said | Summary | Logged | Exited | Lost
    attached: bytearray | None = None


class Host:
    """A thread each way, so that a stalled host holds up neither the launcher nor the others."""

    def __init__(
        self, news: "queue.SimpleQueue[News | None]", name: str, local: bool = False
    ) -> None:
        self.name, self.local = name, local
        self.answered = False
        self.greeting: Greeting | None = None
        self.lease: Lease | None = None  # from when it is ready
        self.lost: Lost | None = None
        self.last_lines: deque[str] = deque(maxlen=3)  # that were not messages
        self.process: subprocess.Popen[bytes] | None = None
        self._news = news
        self._orders: queue.Queue[list[Bytes] | None] = queue.Queue()
        self._losing = threading.Lock()

    def open(
        self, command: Sequence[str], cipher: "StreamCipher | None" = None, **env: str
    ) -> None:
        """With a cipher, send nothing until it is ready."""
        self._cipher, pipe = cipher, subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches the launcher alone.
        self.process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
            env=os.environ | env,
        )
        self._errors = threading.Thread(target=self._read_errors, args=[self.process], daemon=True)
        self._errors.start()
        for work in (self._write, self._read):
            threading.Thread(target=work, args=[self.process], daemon=True).start()

    def tell(self, name: str, message: object) -> None:
        self.send(Tell(name), message)

    def send(self, *messages: object) -> None:
        if not self.lost:
            packed = (pack_parts(each, shared=self.local) for each in messages)
            self._orders.put([part for parts in packed for part in framed(parts)])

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
                    stream.writelines(self._cipher.encrypt(parts[0]) if self._cipher else parts[:1])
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
        self._errors.join(1)  # its last lines and its status say why
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        self.give_up(reason)

    def _read_greeting(self, stream: BufferedReader) -> None:
        for _ in range(MAX_LINES_BEFORE_GREETING):
            if not (line := stream.readline(MAX_LINE_BYTES)):
                return
            if greeting := greeting_in(line):
                self.answered, self.greeting = True, greeting
                if self._cipher:
                    self._cipher.meet(greeting.key)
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
            yield from splitter.feed(self._cipher.decrypt(data) if self._cipher else data)

    def _read_news(self, messages: Iterator[bytearray]) -> None:
        for data in messages:
            message = unpack(data, Summary, Ready, Started, Said, Logged, Exited, Pulse)
            if isinstance(message, Ready):
                self.lease = Lease(time.monotonic())
            if isinstance(message, Summary | Ready | Started | Logged | Exited):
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


class Supervisors:
    """This machine alone. `home` also runs the coordinator and the monitor."""

    #: How long a process may say nothing before the others end without it.
    unheard_s = 5.0

    def __init__(self, encrypted: bool | None = None) -> None:
        """Unless told, the processes use Unix sockets in a private folder, which need no keys."""
        self._encrypted, self._held, self._sockets = encrypted, contextlib.ExitStack(), count()
        self._folder = self._held.enter_context(socket_folder()) if encrypted is None else None
        self.news: queue.SimpleQueue[News | None] = queue.SimpleQueue()
        self.home = Host(self.news, HOME, local=True)
        self.home.open(supervise.COMMAND)
        self.hosts = [self.home]
        self._put_back: list[News] = []

    def check(self, trial: Trial) -> None:
        """Refuse a run that cannot work here, before any agent starts."""
        check_fit(trial, range(trial.network.nodes), this_machine())

    def record(self, folder: RunFolder) -> None:
        """Leave in the run folder what a resume needs to find the same hosts."""

    def place(self, network: Network) -> list[Host]:
        """The host of each node."""
        return [self.home] * network.nodes

    def listen_configs(self, hosts: Sequence[Host]) -> list[ListenConfig]:
        """Where a trial's processes, one for each entry, are to listen, with keys of their own."""
        if self._folder:
            return [ListenConfig(f"ipc://{self._folder}/{next(self._sockets)}") for _ in hosts]
        return [ListenConfig(keys=KeyPair.generate() if self._encrypted else None) for _ in hosts]

    def hear(self, timeout_s: float) -> Iterator[News]:
        """All the news so far, after waiting for the first."""
        while self._put_back:
            yield self._put_back.pop(0)
        try:
            for _ in range(1 + self.news.qsize()):
                if news := self.news.get(timeout=timeout_s):
                    yield news
        except queue.Empty:
            return

    def dismiss(self) -> None:
        """Have every supervisor end, without waiting for that."""
        for host in self.hosts:
            host.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        deadline = time.monotonic() + _CLOSING_S
        for host in self.hosts:
            host.wait_until_gone(deadline)
        self._held.close()
