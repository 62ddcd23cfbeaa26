import numpy as np
import pytest
from simulating import small_trial

from peergrad.agents.agent import AgentCore
from peergrad.agents.spec import ShardSource
from peergrad.agents.times import SILENCE_S
from peergrad.agents.timing import Timeouts
from peergrad.coordinator.membership import Directory
from peergrad.protocol.messages import Notice


def after(*waits_s):
    timeouts = Timeouts()
    for wait_s in waits_s:
        timeouts.measure(wait_s)
    return timeouts


@pytest.mark.parametrize(("wait_s", "silence_s"), [(0.001, 1.0), (0.4, 3.2), (5.0, 40.0)])
def test_the_deadline_follows_the_waits_from_wherever_it_was(wait_s, silence_s):
    for earlier_s in (0.0, 10.0):
        timeouts = after(*[earlier_s] * 20, *[wait_s] * 100)
        assert timeouts.silence_s == pytest.approx(silence_s, rel=0.01)
        assert timeouts.heartbeat_s < timeouts.silence_s / 2


def test_one_stall_does_not_move_the_deadline():
    assert after(*[0.002] * 20, 600.0).silence_s == SILENCE_S


def test_one_stall_does_not_move_the_round_time():
    timeouts = Timeouts()
    for round_, now in [(0, 0.0), (50, 0.05), (100, 0.1), (100, 30.0), (101, 60.0)]:
        timeouts.time_rounds(round_, now)
    assert timeouts.round_s == pytest.approx(0.001)


def silences_with_slow_steps(seed, dies_at=np.inf):
    """In virtual time. During a step of 0.3 to 3 s, an agent neither hears nor speaks."""
    trial, rng, agents = small_trial(rounds=14), np.random.default_rng(seed), []
    for node in range(4):
        source = ShardSource(trial.partition.feed(node), trial.config)
        links = Directory(trial.network).neighbourhood(node)
        agents.append(AgentCore(trial.agent_spec(node, "run"), links, source, "", 0.0))
    free_at, inboxes, silences, now = np.zeros(4), [[] for _ in agents], [], 0.0
    while any(agent.state != "done" for agent in agents[:3]):
        now += 0.02
        assert now < 200
        for node in np.flatnonzero(free_at <= now):
            agent, before = agents[node], agents[node].round
            for peer, data in agent.outbox:
                inboxes[peer.number].append(data)
            agent.outbox.clear()
            while inboxes[node]:
                agent.receive(inboxes[node].pop(0), now)
            agent.advance(now)
            if agent.round > before:
                dead = node == 3 and agent.round >= dies_at
                free_at[node] = np.inf if dead else now + rng.uniform(0.3, 3)
    for agent in agents:
        notices = (event for event in agent.events if isinstance(event, Notice))
        silences += [each.neighbour for each in notices if each.event == "neighbour-silent"]
    return silences


@pytest.mark.parametrize("seed", range(5))
def test_slow_steps_are_not_taken_for_a_death_but_a_death_is(seed):
    assert silences_with_slow_steps(seed) == []
    assert silences_with_slow_steps(seed, dies_at=8) == [3, 3]
