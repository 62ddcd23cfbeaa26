"""Tasks on this machine's cores, in forks of this process, which share its data and its classes."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn, TypeVar

from peergrad.base.errors import RunError
from peergrad.results.folder import RunFolder

T = TypeVar("T")
CAN_FORK = sys.platform == "linux"  # the system libraries of macOS may crash in a fork
_POLL_S = 0.05


def in_turn(
    tasks: Sequence[Callable[[], T]], cores: int, folder: RunFolder, interrupted: threading.Event
) -> Generator[T, None, None]:
    """Each task's result, in order. This process takes every `cores`-th, from the first.

    What a fork appends to the folder is written here, with its result. So the files do not depend
    on who was faster, and a fork can be killed at any time. Closing this ends the forks.
    """
    forks: list[tuple[int, Connection]] = []
    try:
        for place in range(1, min(cores, len(tasks))):
            ours, theirs = Pipe()
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()  # it only computes, so it needs no lock of another thread's
            if not pid:
                for connection in (ours, *(other for _, other in forks)):
                    connection.close()
                _work(tasks[place::cores], theirs, folder, interrupted)
            theirs.close()
            forks.append((pid, ours))
        for number, task in enumerate(tasks):
            place = number % cores
            yield _result(forks[place - 1][1], task, folder, interrupted) if place else task()
    finally:
        for pid, connection in forks:
            connection.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _result(
    fork: Connection, task: Callable[[], T], folder: RunFolder, interrupted: threading.Event
) -> T:
    """A task that raised is done again here, so that its error comes with its traceback."""
    try:
        while not fork.poll(_POLL_S):
            if interrupted.is_set():
                fork.send_bytes(b"stop")
                break
        outcome: tuple[T, list[tuple[Path, str]]] | None = fork.recv()
    except (EOFError, OSError):
        raise RunError(
            "A process of the batch engine died, perhaps for lack of memory.\n"
            "Go on with --resume. `taskset` gives it fewer cores, and so fewer processes."
        ) from None
    if outcome is None:
        return task()
    for path, text in outcome[1]:
        folder.append(path, text)
    return outcome[0]


def _work(
    tasks: Sequence[Callable[[], T]],
    parent: Connection,
    folder: RunFolder,
    interrupted: threading.Event,
) -> NoReturn:
    def listen() -> None:
        with suppress(EOFError, OSError):
            while parent.recv_bytes():
                interrupted.set()
        os._exit(1)  # the parent has gone

    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # they are for the parent to act on
        threading.Thread(target=listen, daemon=True).start()
        for task in tasks:
            held: list[tuple[Path, str]] = []
            vars(folder)["append"] = partial(lambda held, *line: held.append(line), held)
            try:
                parent.send((task(), held))
            except Exception:
                parent.send(None)
    finally:
        os._exit(0)
