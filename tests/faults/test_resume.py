"""Every process of a real run dies, and `--resume` carries on."""

import os
import random
import signal
import time
from contextlib import suppress

import numpy as np
import pytest
from running import (
    estimates,
    events,
    is_alive,
    launched,
    peergrad,
    run_here,
    settings,
    summary,
    until,
)
from simulating import SMALL

from peergrad.agents import checkpoints
from peergrad.base.errors import InputError
from peergrad.deploy.checkpoint_sets import FORMAT
from peergrad.experiments.runner import Run
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario
from peergrad.scenario.prepare import prepare

KILLS = int(os.environ.get("PEERGRAD_TEST_KILLS", "2"))
KEYS = SMALL | {"rounds": 400, "checkpoint": 20, "pace": 200, "algorithm__average": "true"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    run_here(out, **KEYS | {"engine": "batch", "algorithm__average": True})
    return out


def kill_all(run):
    run.process.kill()
    for pid in run.pids():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    run.process.wait()
    until(lambda: not any(map(is_alive, run.pids())))


def resume(out):
    folder = RunFolder.existing(out)
    with Run(prepare(load_scenario(folder.scenario)), folder, resume=True) as run:
        return run.execute()


def saved(out):
    return sorted((out / "checkpoints").glob("*.npz"), key=lambda path: (len(path.name), path))


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_run_killed_at_a_random_moment_ends_as_an_unbroken_one(tmp_path, unbroken, seed):
    draw = random.Random(seed)
    with launched(tmp_path, *settings(**KEYS)) as run:
        if seed % 5 == 4:
            run.wait_for("started", role="agent")
        else:
            run.wait_for("checkpoint", round=20 * draw.randint(1, 17))
        time.sleep(draw.uniform(0, 0.1))  # anywhere between two checkpoints
        kill_all(run)
    done = peergrad("run", "--resume", tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("nodes", "alone", "centralized"):
        expected = estimates(unbroken, name)
        np.testing.assert_allclose(estimates(tmp_path, name), expected, rtol=0, atol=1e-12)
    assert events(tmp_path, "resumed-run") or seed % 5 == 4


def test_an_async_run_with_faults_resumes(tmp_path):
    faults = '[{kind = "loss", probability = 0.2}, {kind = "crash", nodes = [1], start = 10}]'
    with launched(tmp_path, *settings(**KEYS, mode="async", faults=faults)) as run:
        run.wait_for("checkpoint", round=100)
        kill_all(run)
    result = resume(tmp_path)
    assert (result["status"], result["nodes"]["dead"]) == ("finished", [1])
    assert events(tmp_path, "resumed-run")[0]["round"] >= 100


def test_a_full_disk_and_then_a_damaged_checkpoint_lose_nothing(tmp_path, unbroken):
    out = tmp_path / "run"
    (out / "checkpoints").mkdir(parents=True)
    (out / "checkpoints" / ".trial-0-round-300.npz.part").symlink_to("/dev/full")
    with launched(out, *settings(**KEYS)) as run:
        assert run.finish() == 1
    assert "No space left" in run.output
    assert "Traceback" not in run.output
    until(lambda: not any(map(is_alive, run.pids())))
    older, newer = saved(out)
    assert [checkpoints.load(path, FORMAT)[0]["round"] for path in (older, newer)] == [260, 280]

    whole = older.read_bytes()
    newer.write_bytes(newer.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"round-280\.npz is damaged(.|\n)*Delete it"):
        resume(out)
    assert older.read_bytes() == whole

    newer.unlink()
    resume(out)
    np.testing.assert_allclose(estimates(out), estimates(unbroken), rtol=0, atol=1e-12)
    messages = summary(out)["messages"]
    assert messages["sent"] == messages["delivered"] == 8 * 400
