"""Real processes under node faults. `python -m benchmarks.recovery` takes the timings."""

import os
import signal

import numpy as np
from running import estimates, events, launched, run_here, settings, summary
from simulating import SMALL


def test_a_crash_is_a_real_kill_and_the_node_rejoins_an_async_run(tmp_path):
    faults = [
        {"kind": "loss", "probability": 0.2},
        {"kind": "delay", "min": "5ms", "max": "20ms"},
        {"kind": "crash", "nodes": [1], "start": 50, "end": 100},
    ]
    result = run_here(tmp_path, **SMALL | {"rounds": 1000}, mode="async", pace=200, faults=faults)
    assert (result["status"], result["nodes"]["dead"]) == ("finished", [])
    (died,) = events(tmp_path, "died")
    assert (died["node"], died["status"]) == (1, -signal.SIGKILL)
    assert len({own["pid"] for own in events(tmp_path, "started", node=1)}) == 2
    assert events(tmp_path, "rejoined", node=1)
    assert result["messages"]["late"] > 0
    assert result["gain_db"] > 6  # alone, a node sees one class


def test_a_stopped_agent_is_given_up_and_taken_back(tmp_path):
    with launched(tmp_path, *settings(**SMALL | {"rounds": 800}, pace=200)) as run:
        run.wait_for("learning")
        os.kill(run.pid(node=1), signal.SIGSTOP)
        for node in (0, 2):
            run.wait_for("neighbour-silent", node=node, neighbour=1)
        os.kill(run.pid(node=1), signal.SIGCONT)
        assert run.finish() == 0
    for node in (0, 2):
        assert events(tmp_path, "neighbour-back", node=node, neighbour=1)
    assert summary(tmp_path)["nodes"]["dead"] == []
    assert np.ptp(estimates(tmp_path)[0], axis=0).max() < 0.1
