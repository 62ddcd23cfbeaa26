import csv
import subprocess
from contextlib import contextmanager

import psutil
import pytest
from running import PEERGRAD

SCENARIO = """
rounds = 60
trials = 3
engine = "batch"
regret = "off"
[graph]
nodes = 4
[data]
dim = 4
[[faults]]
kind = "loss"
probability = 0.1
"""


class Bench:
    """A folder with a small scenario, and the means to sweep it."""

    def __init__(self, path):
        self.path, self.scenario, self.out = path, path / "small.toml", path / "out"
        self.scenario.write_text(SCENARIO)

    @contextmanager
    def started(self, *arguments):
        command = [*PEERGRAD, "sweep", self.scenario, "--out", self.out, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with psutil.Popen(command, start_new_session=True, **pipes) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.kill()

    def sweep(self, *arguments):
        """The exit status; and all that it printed is in `output`."""
        with self.started(*arguments) as process:
            self.output = process.communicate(timeout=280)[0]
        assert "Traceback" not in self.output, self.output
        return process.returncode

    def rows(self):
        with (self.out / "results.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def finished(self):
        """When each summary was written."""
        return {path: path.stat().st_mtime_ns for path in self.out.glob("cells/*/summary.json")}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
