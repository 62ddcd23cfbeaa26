"""Tasks on this machine's cores: a sweep's cells, and the batch engine's trials.

The standard library's pool fails every task when one process dies, and its processes outlive a
killed parent. Here a death costs one task, and a worker ends when its connection closes.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pkgutil import resolve_name
from typing import Any, Generic, NoReturn, Self, TypeVar

import psutil

from peergrad.base.machine import ONE_THREAD

Task = TypeVar("Task")
CAN_FORK = sys.platform == "linux"  # the system libraries of macOS may crash in a fork
GRACE_S = 1.0  # for a task to stop in good order
_POLL_S = 0.05
_INTERRUPT = None  # in place of a task


@dataclass(frozen=True)
class Died:
    """In place of a result."""

    status: int  # minus the number of the signal, if one ended it


class Pool(Generic[Task]):
    """Calls `work(task, stop)` in workers. Once the event `stop` is set, it should return soon.

    A function runs in forks of this process, which share its data and its classes. A name such as
    "module:function" runs in fresh interpreters, which inherit no threads from the caller.
    """

    def __init__(
        self,
        work: Callable[[Task, threading.Event], object] | str,
        processes: int,
        interrupted: threading.Event | None = None,
    ) -> None:
        self._work, self._size, self._interrupted = work, processes, interrupted
        self._processes: dict[Connection, psutil.Process] = {}
        self._busy: dict[Connection, Task] = {}
        self._waiting = deque[Task]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Returns once the workers are gone, and all that they started."""
        family = list(self._processes.values())
        for connection, process in self._processes.items():
            with suppress(psutil.NoSuchProcess):
                family += process.children(recursive=True)
            connection.close()
        for straggler in psutil.wait_procs(family, timeout=2 * GRACE_S)[1]:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()
        for process in self._processes.values():
            process.wait()

    def submit(self, tasks: Iterable[Task] = ()) -> None:
        """As many as there are workers for begin at once."""
        self._waiting.extend(tasks)
        while self._waiting and len(self._busy) < self._size:
            idle = [each for each in self._processes if each not in self._busy]
            connection = idle[0] if idle else self._start()
            self._busy[connection] = self._waiting.popleft()
            _send(connection, self._busy[connection])

    def results(self) -> Iterator[tuple[Task, Any]]:
        """Each task as it ends, with what `work` gave, or `Died`."""
        while self._busy:
            if self._interrupted and self._interrupted.is_set():
                self._interrupted = None
                for connection in self._processes:
                    _send(connection, _INTERRUPT)
            ready = wait(self._busy, _POLL_S)
            for connection in [each for each in self._busy if each in ready]:
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    connection.close()
                    result = Died(self._processes.pop(connection).wait() or 0)
                yield self._busy.pop(connection), result
            self.submit()

    def _start(self) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            if isinstance(work := self._work, str):
                self._processes[ours] = psutil.Popen(
                    [sys.executable, "-P", "-m", __name__, work, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=ONE_THREAD | dict(os.environ),
                    start_new_session=True,  # Ctrl-C is for the parent, which stops its workers
                )
                return ours
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()  # it only computes, so it needs no lock of another thread's
            if not pid:
                for connection in (ours, *self._processes):
                    connection.close()
                _serve_in_fork(theirs, work)
            self._processes[ours] = psutil.Process(pid)
        return ours


def _send(connection: Connection, message: object) -> None:
    with suppress(OSError):  # the end that reads learns of a death
        connection.send(message)


def _serve_in_fork(parent: Connection, work: Callable[[Any, threading.Event], object]) -> NoReturn:
    """It holds its parent's locks, so it gets no grace."""
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # they are for the parent to act on
        _serve(parent, work, grace_s=0.0)
    finally:
        os._exit(0)


def _serve(
    parent: Connection, work: Callable[[Any, threading.Event], object] | str, grace_s: float
) -> None:
    """A worker's life: it does the tasks that it is sent, and ends when its parent does."""
    tasks, stop = queue.SimpleQueue[object](), threading.Event()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                if (task := parent.recv()) is _INTERRUPT:
                    stop.set()
                else:
                    tasks.put(task)
        stop.set()
        tasks.put(None)
        time.sleep(grace_s)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    function = resolve_name(work) if isinstance(work, str) else work  # slow, so listen first
    for task in iter(tasks.get, None):
        _send(parent, function(task, stop))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[2])), sys.argv[1], GRACE_S)
