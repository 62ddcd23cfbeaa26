"""The batch engine's trials on several cores."""

import os
import threading

import numpy as np
import psutil
import pytest

from peergrad.api import RunError, run
from peergrad.experiments import batch_run, forks, runner
from peergrad.results.folder import RunFolder

pytestmark = pytest.mark.skipif(not forks.CAN_FORK, reason="runs on one core here")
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


def results_of(tasks, tmp_path, interrupted=None):
    before = psutil.Process().children()
    try:
        return list(forks.in_turn(tasks, 2, RunFolder(tmp_path), interrupted or threading.Event()))
    finally:
        assert psutil.Process().children() == before


def test_a_fork_gives_its_results_in_order_and_its_error_as_it_was(tmp_path):
    here = os.getpid()
    assert results_of([lambda: os.getpid() == here] * 3, tmp_path) == [True, False, True]
    with pytest.raises(ZeroDivisionError):
        results_of([int, lambda: 1 / 0], tmp_path)
    with pytest.raises(RunError, match="died"):
        results_of([int, lambda: os._exit(1)], tmp_path)


def test_an_interrupt_reaches_a_fork(tmp_path):
    interrupted = threading.Event()
    tasks = [interrupted.set, lambda: interrupted.wait(60)]
    assert results_of(tasks, tmp_path, interrupted) == [None, True]
