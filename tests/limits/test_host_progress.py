"""A supervisor's summaries, with no process and no clock."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrad.agents.history import extend_ranges
from peergrad.deploy.host_progress import HostProgress
from peergrad.deploy.orders import Held, Spawn
from peergrad.deploy.process_table import ProcessTable
from peergrad.deploy.supervisors import Lost, News
from peergrad.protocol.messages import Progress, Snapshot, Traffic
from peergrad.protocol.packing import pack, unpack

NONE = np.zeros(0)


class Host:
    def __init__(self, nodes, run="run"):
        self.sent, self.now, self.rounds = [], 0.0, [0] * nodes
        self.progress = HostProgress(run, self.sent.append, self.now)
        for node in range(nodes):
            self.step(node, 0)
        self.sent.clear()

    def step(self, node, steps, state="learning", clocked=False):
        start, stop = self.rounds[node], self.rounds[node] + steps
        self.rounds[node], consumed = stop, [(start, stop)] * bool(steps)
        clocks = np.arange(start, stop, dtype=float) if clocked else NONE
        told = Progress(node, state, stop, 0.0, Traffic(stop), consumed, clocks, np.arange(0), NONE)
        self.progress.progress(told, self.now)

    def save(self, node):
        snapshot = Snapshot(node, 1, self.rounds[node], 0, 0.0, np.arange(2), None, {"w": NONE})
        self.progress.snapshot(snapshot, bytearray(pack(snapshot)), self.now)

    def wait(self, seconds):
        self.now += seconds
        self.progress.tend(self.now)


def test_the_launcher_gets_as_many_messages_from_100_agents_as_from_two():
    def messages(nodes):
        host = Host(nodes)
        for turn in range(20):
            for node in range(nodes):
                host.step(node, 5)
                if turn == 10:
                    host.save(node)
            host.wait(0.5)
        (saving,) = (summary for summary in host.sent if summary.saved)
        assert len(saving.saved) == nodes
        assert not any(summary.progress for summary in host.sent if summary is not saving)
        assert host.sent[-1].round == 100
        return len(host.sent)

    assert messages(100) == messages(2) <= 21


def test_a_change_of_state_goes_at_once_and_a_later_round_soon():
    host = Host(3)
    host.step(1, 7)
    assert 0 < host.progress.tend(host.now) <= 0.02
    assert not host.sent
    host.wait(0.02)
    assert [summary.round for summary in host.sent] == [7]
    host.step(1, 1, "crashed")
    assert [(own.state, own.consumed) for own in host.sent[-1].progress] == [("crashed", [(0, 8)])]


def test_a_checkpoint_does_not_wait_for_an_agent_that_has_died():
    host = Host(2)
    host.save(0)
    assert not host.sent
    host.progress.exited(1, host.now)
    assert [saved.node for saved in host.sent[-1].saved] == [0]


@pytest.mark.parametrize("pauses", [False, True])
def test_a_lost_host_s_steps_count_once_as_of_its_last_summary(pauses):
    fleet, listener, remote = Mock(), Mock(), Mock()
    fleet.home.process = None
    table = ProcessTable(fleet, Mock(), listener)
    table.start(remote, Spawn("agent-0", "agent"), None)
    host = Host(2, remote.send.call_args.args[0].run)
    host.step(0, 5)
    host.step(1, 7)
    host.wait(1)
    host.step(1, 2, "paused" if pauses else "learning")
    earlier = Host(1, "the trial before")
    earlier.step(0, 99, "done")
    messages = [*host.sent, *earlier.sent, Lost("no power")]
    fleet.hear.return_value = [News(remote, message) for message in messages]
    table.listen()
    told = [own for call in listener.summed.call_args_list for own in call.args[0].progress]
    assert sorted((own.node, own.consumed) for own in told) == [
        (0, [(0, 5)]),
        (1, [(0, 9 if pauses else 7)]),
    ]
    listener.exited.assert_called_once_with("agent-0", None)


ACTS = st.sampled_from(["step", "leap", "save", "pause", "wait"])


@given(st.lists(st.tuples(ACTS, st.integers(0, 2)), max_size=40), st.booleans())
def test_every_step_is_counted_once_and_each_snapshot_has_its_own_account(acts, lost):
    host, saves = Host(3), 0
    for act, node in acts:
        if act == "wait":
            host.wait(0.6)
        elif act == "save":
            host.save(node)
            saves += 1
        else:
            host.step(
                node, 600 if act == "leap" else 3, "paused" if act == "pause" else "learning", True
            )
    for node in range(3):
        host.step(node, 1, clocked=True)
        if not lost:
            host.progress.exited(node, host.now)
    host.wait(1)
    ranges, clocks = [[], [], []], [[], [], []]

    def count(progress):
        for own in progress:
            extend_ranges(ranges[own.node], own.consumed)
            clocks[own.node] += own.clocks.tolist()

    for summary in host.sent:
        count(summary.progress)
        for saved in summary.saved:
            assert unpack(saved.packed.tobytes(), Snapshot).round == len(clocks[saved.node])
            saves -= 1
    count(unpack(host.sent[-1].held, Held).progress)
    assert lost or not saves
    assert ranges == [[(0, round_)] for round_ in host.rounds]
    assert clocks == [[*range(round_)] for round_ in host.rounds]
