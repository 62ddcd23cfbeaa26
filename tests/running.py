"""Running the real command in tests, and waiting on what it writes."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest

from peergrad import cli
from peergrad.experiments.runner import Run
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario
from peergrad.scenario.prepare import prepare

PEERGRAD = (sys.executable, "-P", "-m", "peergrad.cli")


def peergrad(*arguments, **options):
    """Run a command to its end."""
    command = [*PEERGRAD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, **options)


def peergrad_here(*arguments, cwd="."):
    """As `peergrad`, but in this process, which spares the command its imports."""
    command, stdout, stderr = ["peergrad", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        chdir(cwd),
        patch.object(sys, "argv", command),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    return subprocess.CompletedProcess(
        command, ended.value.code, stdout.getvalue(), stderr.getvalue()
    )


def settings(**keys):
    """Flags from keyword arguments, with __ for a dot."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in keys.items()]


def run_here(out, **keys):
    """Run the paper's setting with these keys changed, launched from this process."""
    overrides = {key.replace("__", "."): value for key, value in keys.items()}
    with Run(prepare(load_scenario(None, (), overrides)), RunFolder(out)) as run:
        return run.execute()


def estimates(out, name="nodes"):
    with np.load(Path(out, "estimates.npz")) as arrays:
        return arrays[name]


def summary(out):
    return json.loads(Path(out, "summary.json").read_text())


def events(out, event=None, **details):
    path = Path(out, "events.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    wanted = details | ({"event": event} if event else {})
    return [line for line in map(json.loads, lines) if wanted.items() <= line.items()]


def until(condition, timeout_s=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Launched:
    def __init__(self, process, out):
        self.process, self.out = process, Path(out)

    def wait_for(self, event, **details):
        def seen():
            ended = self.process.poll() is not None
            found = events(self.out, event, **details)
            assert found or not ended, f"no {event} event: {self.process.communicate()}"
            return found

        return until(seen)[-1]

    def pid(self, role="agent", **details):
        return self.wait_for("started", role=role, **details)["pid"]

    def pids(self):
        return [event["pid"] for event in events(self.out, "started")]

    def finish(self):
        """The exit status; and all that it printed is in `output`."""
        self.output = "".join(self.process.communicate(timeout=280))
        return self.process.returncode


@contextmanager
def launched(out, *arguments, resume=False, **options):
    """`peergrad run` in the background. Killing the launcher ends all that it started."""
    command = [*PEERGRAD, "run", "--resume" if resume else "--out", os.fspath(out)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *map(str, arguments)], **pipes, **options) as process:
        try:
            yield Launched(process, out)
        finally:
            process.kill()
