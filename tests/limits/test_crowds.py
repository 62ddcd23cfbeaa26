"""What keeps a monitor up with many agents, in virtual time."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from simulating import small_trial

from peergrad.agents.agent import AgentCore
from peergrad.agents.spec import ReportSchedule, ShardSource, report_gap_s
from peergrad.coordinator.membership import Directory
from peergrad.experiments.engines.sim import Simulation
from peergrad.learning.scoring.replay import Replay
from peergrad.monitor import live, service
from peergrad.monitor.scorekeeper import Scorekeeper
from peergrad.protocol.messages import Report
from peergrad.protocol.sockets import ListenConfig, Sockets
from peergrad.results.folder import RunFolder


def report(node, round_, estimate=None):
    return Report(
        "run", node, 1, "learning", round_, 0.0, [(0, round_)], np.zeros((0, 7)), estimate
    )


@pytest.fixture
def clock(monkeypatch):
    """The monitor's: `wall` and `cpu` move only when a test moves them."""
    clock = SimpleNamespace(wall=0.0, cpu=0.0)
    time = SimpleNamespace(monotonic=lambda: clock.wall, thread_time=lambda: clock.cpu)
    for module in (live, service):
        monkeypatch.setattr(module, "time", time)
    return clock


@pytest.mark.parametrize(("nodes", "a_second"), [(4, 20), (50, 100), (100, 100)])
def test_timed_reports_do_not_grow_with_the_nodes(monkeypatch, nodes, a_second):
    sent, send = Counter(), AgentCore._report

    def counted(agent, now, estimate):
        sent[estimate is None and now > 2] += 1
        send(agent, now, estimate)

    monkeypatch.setattr(AgentCore, "_report", counted)
    simulation = Simulation(small_trial(graph__nodes=nodes, pace=5, rounds=100))
    while simulation.now < 5:
        simulation.tick()
    assert sent[True] / 3 == pytest.approx(a_second, rel=0.35)


def test_an_agent_s_patience_at_the_start_runs_only_while_it_has_a_core():
    trial = small_trial()
    neighbourhood = Directory(trial.network, None, None).neighbourhood(0)
    source = ShardSource(trial.partition.feed(0), trial.config)
    agent = AgentCore(trial.agent_spec(0, "0" * 16), neighbourhood, source, "", 0.0)
    for now in (15.0, 30.0, *np.arange(30.05, 39, 0.05)):
        agent.advance(now)
    assert agent.state == "joining"
    for now in np.arange(39, 41, 0.05):
        agent.advance(now)
    assert agent.state == "learning"


def test_one_of_a_crowd_is_not_taken_for_dead_between_two_reports():
    keeper = Scorekeeper(200, 1, ReportSchedule(100), now=0.0)
    keeper.add(report(0, 1), 0.0)
    assert not keeper.unheard(2 * report_gap_s(200))[0]
    assert keeper.unheard(7.0)[0]


def test_a_starved_monitor_replays_a_little_between_two_statuses(tmp_path, monkeypatch, clock):
    def slowly(replay, *given, advance=Replay.advance_to):
        clock.wall, clock.cpu = clock.wall + 0.11, clock.cpu + 0.001
        advance(replay, *given)

    monkeypatch.setattr(Replay, "advance_to", slowly)
    trial = small_trial(rounds=100)
    keeper = Scorekeeper(4, trial.config.model.size, trial.scored_rounds, 0.0)
    scores = live.LiveScores(trial, RunFolder(tmp_path), keeper)
    for mark in trial.scored_rounds:
        clock.wall += 0.2
        for node in range(4):
            keeper.add(report(node, mark, trial.initial[node]), clock.wall)
    statuses = [scores.update() for _ in range(3)]
    assert [(each["round"], each["baseline_round"]) for each in statuses] == [
        (100, 1),
        (100, 2),
        (100, 3),
    ]


@pytest.mark.parametrize(("cpu_s", "pause_s"), [(0.02, 0.4), (5.0, 1.0)])
def test_a_dear_status_is_written_less_often(clock, cpu_s, pause_s):
    def update(final):
        clock.cpu += cpu_s
        return {}

    with Sockets() as sockets:
        keeper = Scorekeeper(1, 1, ReportSchedule(1), 0.0)
        monitor = service.MonitorService(sockets, ListenConfig(), 100, None, keeper, None)
        monitor.update(SimpleNamespace(update=update))
    for share in (0.9, 1.1):
        clock.wall = share * pause_s
        assert monitor.update_is_due() == (share > 1)
