"""Cells on this machine's cores.

The standard library's pool fails every task when one process dies, and its processes outlive a
killed parent. Here a death costs one cell, and a worker ends when its connection closes.
"""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import NamedTuple

import psutil

from peergrad.experiments.sweep import worker

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Job(NamedTuple):
    number: int
    toml: str
    path: Path  # of the run folder to make


#: Each job as it ends, with its error if it has one. Closing it stops the rest.
Outcomes = Generator[tuple[Job, str | None], None, None]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the sweep, which then stops its workers
            )

    def begin(self, job: Job) -> None:
        with suppress(OSError):  # if it is dead, `outcome` says so
            self.connection.send_bytes(json.dumps([job.toml, str(job.path)]).encode())

    def outcome(self) -> str | None:
        try:
            error: str | None = json.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            self.connection.close()
            if (status := self.process.wait()) >= 0:
                return f"Its process ended with status {status}."
            hint = " If memory ran out, lower --jobs." * (-status == signal.SIGKILL)
            return f"Its process died: {signal.strsignal(-status)}.{hint}"
        return error


def run_on_pool(jobs: Sequence[Job], processes: int) -> Outcomes:
    waiting, idle, busy = deque(jobs), list[_Worker](), dict[_Worker, Job]()
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                hand = idle.pop() if idle else _Worker()
                busy[hand] = waiting.popleft()
                hand.begin(busy[hand])
            ready = wait([hand.connection for hand in busy])
            for hand in [hand for hand in busy if hand.connection in ready]:
                error, job = hand.outcome(), busy.pop(hand)
                if not hand.connection.closed:
                    idle.append(hand)
                yield job, error
    finally:
        _dismiss([*idle, *busy])


def _dismiss(workers: Sequence[_Worker]) -> None:
    """Returns once the workers are gone, and all that they started."""
    family: list[psutil.Process] = []
    for hand in workers:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(hand.process.pid)
            family += [process, *process.children(recursive=True)]
        hand.connection.close()
    for straggler in psutil.wait_procs(family, timeout=2 * worker.GRACE_S)[1]:
        with suppress(psutil.NoSuchProcess):
            straggler.kill()
    for hand in workers:
        hand.process.wait()
