"""Cells on a Dask cluster. A worker runs each in a folder of its own, and sends the files back."""

import logging
import tempfile
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from peergrad.base.errors import InputError, RunError
from peergrad.base.files import replacing, writing
from peergrad.base.version import VERSION
from peergrad.experiments.sweep.cell import Job, Outcomes, Preparer, run_cell
from peergrad.results.folder import RunFolder

CONNECT_TIMEOUT_S = 5

Files = dict[str, bytes]  # by their paths within a run folder


def connect(address: str) -> Any:
    """A `distributed.Client`, from a scheduler's address or its --scheduler-file."""
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. In a clone, run: pip install '.[dask]'")
    import distributed

    # It logs a traceback for a lost scheduler, which the sweep reports in one line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    client: Any = distributed.Client
    where = {"scheduler_file" if Path(address).is_file() else "address": address}
    try:
        return client(**where, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}.\n"
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None


def run_on_cluster(jobs: Sequence[Job], client: Any, at_once: int | None) -> Outcomes:
    import distributed

    def cell(toml: str, release: str) -> tuple[str | None, Files]:
        # A local function travels as code, so the scheduler, which loads it, needs no peergrad.
        from peergrad.experiments.sweep.cluster import run_remotely

        return run_remotely(toml, release)

    dask: Any = distributed
    waiting, running, release = deque(jobs), dict[Any, Job](), VERSION
    ended = dask.as_completed(loop=client.loop)
    while waiting or running:
        while waiting and len(running) < (at_once or len(jobs)):
            job = waiting.popleft()
            future = client.submit(cell, job.toml, release, pure=False)
            running[future] = job
            ended.add(future)
        job = running.pop(future := next(ended))
        try:
            error, files = future.result()
        except CancelledError:
            raise RunError("The Dask scheduler has gone, or has cancelled the sweep.") from None
        except Exception as failure:  # such as a cell that kills each worker that it is sent to
            error, files = f"Dask could not run it: {failure!r}", {}
        future.release()
        _store(files, RunFolder(job.path))
        yield job, error


def run_remotely(toml: str, release: str) -> tuple[str | None, Files]:
    """The task. Dask cannot stop one that is running, so it watches for its own cancellation."""
    import distributed

    if release != VERSION:
        return f"The worker has peergrad {VERSION}, not {release}. Install the same on both.", {}
    worker: Any = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    with tempfile.TemporaryDirectory(prefix="peergrad-", dir=worker.local_directory) as scratch:
        folder = Path(scratch)
        error = run_cell(toml, folder, Preparer(), lambda: task.state == "cancelled")
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return error, {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def _store(files: Files, folder: RunFolder) -> None:
    """The summary goes last, since it marks the cell as done."""
    for name in sorted(files, key=lambda name: name == folder.summary.name):
        path = folder.path / name
        if not path.resolve().is_relative_to(folder.path.resolve()):
            raise RunError(f"A worker sent the file {name!r}, which lies outside its cell.")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(files[name])
