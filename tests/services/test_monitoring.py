"""What the monitor makes of the agents' statuses."""

import csv

import numpy as np
import pytest

from peergrad.agents.spec import ReportSchedule
from peergrad.fleet.start_coordinator import network_of
from peergrad.monitor.own_scores import OwnScores
from peergrad.monitor.scorekeeper import Scorekeeper
from peergrad.monitor.statuses import Statuses
from peergrad.protocol.membership import AgentStatus
from peergrad.protocol.messages import Progress, Traffic
from peergrad.results.folder import RunFolder
from peergrad.scenario import scenario_from


def status(node, seconds, last=False):
    none, state = np.zeros(0), "done" if last else "learning"
    progress = Progress(node, state, 9, seconds, Traffic(), [], none, none, none, np.ones(1))
    return AgentStatus("run", 1, "host", 1, "", progress, {"loss": node + 1.0}, last)


@pytest.fixture
def logged():
    return []


@pytest.fixture
def statuses(logged):
    statuses = Statuses(2, 100, lambda event, node, **_: logged.append((event, node)), 0)
    for node in range(2):
        statuses.add(status(node, 0), 0)
    return statuses


def test_a_silent_node_dies_and_leaves_the_scores(statuses, logged, tmp_path):
    for now in range(5):
        statuses.add(status(1, now), now)
        assert statuses.verdict(now) is None
    assert [entry for entry in logged if entry[0] == "died"] == [("died", 0)]

    network = network_of(scenario_from({"graph": {"kind": "path", "nodes": 2}}))
    folder = RunFolder(tmp_path)
    OwnScores(network, 100, folder, Scorekeeper(2, 1, ReportSchedule(100), 0), statuses).update()
    rows = csv.DictReader(folder.metrics.read_text().splitlines())
    losses = {row["node"]: row["value"] for row in rows if row["metric"] == "loss"}
    assert losses == {"": "2", "1": "2"}


def test_a_monitor_that_stood_still_blames_nobody(statuses):
    assert statuses.verdict(60) is None
    assert statuses.alive.tolist() == [True, True]


def test_the_run_ends_without_a_straggler_that_is_silent(statuses):
    statuses.add(status(1, 0, last=True), 0)
    verdicts = [statuses.verdict(now) for now in range(8)]
    assert verdicts == [None] * 7 + ["finished"]
