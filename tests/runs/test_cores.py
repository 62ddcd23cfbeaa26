"""The batch engine's trials on several cores."""

import os
import threading

import numpy as np
import psutil
import pytest

from peergrad.api import RunError, run
from peergrad.experiments import batch_run, runner
from peergrad.experiments.pool import CAN_FORK, Died, Pool

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="runs on one core here")
KEYS = {"engine": "batch", "rounds": 40, "trials": 5, "data": {"dim": 3}, "quiet": True}
KEYS["faults"] = [{"kind": "loss", "probability": 0.3}]


def test_the_results_do_not_depend_on_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_run, "WORTH_A_FORK", 1)
    monkeypatch.setattr(batch_run, "sys", type("NoTorch", (), {"modules": {}}))
    forked, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forked.append(1) or fork())
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(runner.machine, "cores", lambda cores=cores: cores)
        run(out=tmp_path / str(cores), **KEYS)
        results.append(run(resume=tmp_path / str(cores), rounds=60, quiet=True))
    one, three = results
    assert len(forked) == 4
    np.testing.assert_allclose(three.estimates, one.estimates, rtol=1e-12)
    assert three.summary["messages"] == one.summary["messages"]
    keys = ["trial", "learner", "metric", "round", "node"]
    tables = [each.metrics.astype({"node": str}).sort_values(keys) for each in results]
    np.testing.assert_allclose(tables[1]["value"], tables[0]["value"], rtol=1e-8)


@pytest.mark.parametrize(
    ("failure", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), RunError)]
)
def test_a_failure_in_a_fork_ends_the_run(tmp_path, monkeypatch, failure, error):
    monkeypatch.setattr(batch_run, "WORTH_A_FORK", 1)
    monkeypatch.setattr(batch_run, "sys", type("NoTorch", (), {"modules": {}}))
    monkeypatch.setattr(runner.machine, "cores", lambda: 2)
    run_block = batch_run.run_block

    def failing(block, *rest):
        return failure() if block.trials[0].number else run_block(block, *rest)

    monkeypatch.setattr(batch_run, "run_block", failing)
    with pytest.raises(error):
        run(out=tmp_path / "a", **KEYS)


def results_of(tasks, work, interrupted=None):
    before = psutil.Process().children()
    with Pool(work, 2, interrupted) as pool:
        pool.submit(tasks)
        results = dict(pool.results())
    assert psutil.Process().children() == before
    return results


def test_a_death_costs_one_task():
    results = results_of(range(5), lambda task, _: os._exit(3) if task == 1 else task**2)
    assert results == {0: 0, 1: Died(3), 2: 4, 3: 9, 4: 16}


def test_an_interrupt_reaches_the_workers():
    (interrupted := threading.Event()).set()
    assert results_of("ab", lambda _, stop: stop.wait(60), interrupted) == {"a": True, "b": True}
