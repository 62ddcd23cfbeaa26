"""Real packets dropped, real hosts killed, and what is left afterwards."""

import os
import re
import signal
import time

import numpy as np
import psutil
import pytest
from running import estimates, events, is_alive, settings, summary, until

HOSTS = ("--hosts", "a,b,c")
SMALL = {"data__dim": 20, "graph__nodes": 6, "pace": 100}
ENDLESS = settings(rounds=20_000, **SMALL)
CUT_S = 5
GONE_WITHIN_S = 25  # for a busy machine, and still before ssh itself would give up


def reached(out):
    return max((event["round"] for event in events(out, "checkpoint")), default=0)


def test_the_papers_setting_survives_packet_loss_and_then_a_cut(cluster):
    with cluster.launch(*HOSTS, *settings(checkpoint=100)) as run:
        run.wait_for("learning")
        with cluster.hosts.losing(10) as rules:
            until(lambda: reached(cluster.out) >= 200)
            assert int(re.search(r"packets (\d+)", rules())[1]) > 200
        with cluster.hosts.cut_off("b"):
            time.sleep(CUT_S)
            assert reached(cluster.out) < 4000
        assert run.finish() == 0, run.output
    assert not events(cluster.out, "died")
    assert np.isfinite(estimates(cluster.out)).all()
    assert summary(cluster.out)["gap_db"] <= 1.5


def test_the_rest_finish_when_a_whole_host_dies(cluster):
    with cluster.launch(*HOSTS, *settings(rounds=400, **SMALL)) as run:
        run.wait_for("learning")
        # As when its power fails, with nobody to close its connections.
        cluster.hosts["b"].run("ip", "link", "set", "eth0", "down")
        cluster.hosts["b"].kill_all()
        assert run.finish() == 0, run.output
    assert summary(cluster.out)["nodes"]["dead"] == [2, 3]
    assert {event["host"] for event in events(cluster.out, "died")} == {"b"}
    assert np.isfinite(estimates(cluster.out)[0, [0, 1, 4, 5]]).all()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_launcher_leaves_nothing_on_any_host(cluster, number):
    with cluster.launch(*HOSTS, *ENDLESS) as run:
        run.wait_for("learning")
        assert all(cluster.leftovers(name) for name in cluster.hosts)
        run.process.send_signal(number)
        until(lambda: not cluster.leftovers(), GONE_WITHIN_S)
        assert run.finish() == (130 if number == signal.SIGINT else -number)


def test_a_dead_ssh_connection_leaves_nothing_on_its_host(cluster):
    """One client is killed, one connection goes silent, and the third host loses its network."""
    with cluster.launch(*HOSTS, *ENDLESS) as run:
        run.wait_for("learning")
        clients = [p for p in psutil.Process(run.process.pid).children() if p.name() == "ssh"]
        [client] = [each for each in clients if "a" in each.cmdline()]
        ours = {name: cluster.hosts[name].pids() & set(run.pids()) for name in "abc"}
        assert [len(pids) for pids in ours.values()] == [3, 3, 3]
        b = cluster.hosts["b"].address
        mute = (f"ip saddr {b} tcp sport 22 drop", f"ip daddr {b} tcp dport 22 drop")
        with cluster.hosts.filtering(*mute), cluster.hosts.cut_off("c"):
            os.kill(client.pid, signal.SIGKILL)
            until(lambda: not any(map(is_alive, set().union(*ours.values()))), GONE_WITHIN_S)
            assert run.finish() == 1
            # sshd keeps its own session until TCP gives up.
            assert {psutil.Process(pid).name() for pid in cluster.leftovers("b", "c")} <= {"sshd"}
    assert "No node is left" in run.output
    assert "--resume" in run.output
