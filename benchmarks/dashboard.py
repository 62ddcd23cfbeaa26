"""What the dashboard costs: the run's rate, and its own processor time and memory.

`python -m benchmarks.dashboard [MINUTES]` measures the last two, over a run with churn.
"""

import json
import os
import pty
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import workload
from benchmarks.measure import MB, ONE_THREAD, PEERGRAD, run, show

ROUNDS, FEATURES = 20_000, 500
LINES, COLUMNS = 40, 120
CHURN = """
rounds = 100_000_000
pace = 100
data.dim = 20
faults = [{kind = "crash", nodes = [3], mean_up = 400, mean_down = 100},
          {kind = "loss", probability = 0.1}]
"""


@contextmanager
def on_a_terminal(*arguments: object) -> Iterator[subprocess.Popen]:
    """A command whose screen is read and thrown away. It fails if no dashboard was drawn."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (LINES, COLUMNS))
    drawn = threading.Event()

    def read() -> None:
        with suppress(OSError):  # the command has closed the terminal
            while output := os.read(screen, 2**16):
                if b"gain over alone" in output:
                    drawn.set()

    with subprocess.Popen(
        [*PEERGRAD, *map(str, arguments)],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env=ONE_THREAD | {"TERM": "xterm-256color"},
    ) as process:
        os.close(terminal)
        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield process
        finally:
            process.terminate()
    reader.join()
    os.close(screen)
    if not drawn.is_set():
        raise RuntimeError(f"peergrad {arguments[0]} drew no dashboard.")


def _shown_rate(settings: dict[str, object]) -> float:
    keys = [f"--set={key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as out:
        with on_a_terminal("run", "--out", out, *keys) as process:
            if process.wait():
                raise subprocess.CalledProcessError(process.returncode, process.args)
        return json.loads(Path(out, "summary.json").read_text())["timing"]["rounds_per_s"]


def rates(runs: int) -> tuple[list[float], list[float]]:
    """Rounds a second of 8 unpaced agents, with the dashboard and headless, taken in turn."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = workload.settings(Path(scratch), FEATURES) | {"rounds": ROUNDS}
        pairs = [(_shown_rate(settings), run(settings, "--headless").rate) for _ in range(runs)]
    return [shown for shown, _ in pairs], [headless for _, headless in pairs]


def upkeep(minutes: float) -> None:
    """Of a `watch` process. The first quarter is left out, since its buffers fill then."""
    with tempfile.TemporaryDirectory() as scratch:
        scenario, out = Path(scratch, "churn.toml"), Path(scratch, "run")
        scenario.write_text(CHURN)
        command = [*PEERGRAD, "run", scenario, "--out", out]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=ONE_THREAD) as launcher:
            try:
                while not (out / "status.json").exists() and launcher.poll() is None:
                    time.sleep(0.1)
                with on_a_terminal("watch", out) as viewer:
                    process, samples = psutil.Process(viewer.pid), []
                    for _ in range(4):
                        time.sleep(15 * minutes)
                        samples.append((sum(process.cpu_times()[:2]), process.memory_info().rss))
            finally:
                launcher.kill()
    cores = (samples[-1][0] - samples[0][0]) / (45 * minutes)
    show("watch, share of one core", cores, at_most=0.1)
    sizes = ", ".join(f"{rss / MB:.1f}" for _, rss in samples)
    growth = samples[-1][1] / samples[0][1]
    show("watch, memory at the end / after a quarter", growth, at_most=1.05, note=f"{sizes} MB")


if __name__ == "__main__":
    upkeep(float(sys.argv[1]) if sys.argv[1:] else 20)
