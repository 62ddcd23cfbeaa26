"""`run`, `watch` and `fault` as commands, on real terminals."""

import json
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from running import PEERGRAD, events, is_alive, launched, peergrad, settings, summary, until

from peergrad.base.errors import InputError
from peergrad.cli.attach import give_order
from peergrad.cli.run_terminal import WATCHED_PACE
from peergrad.deploy.access import connect
from peergrad.scenario import load_scenario
from peergrad.views.dashboard.sources import LiveSource
from peergrad.views.dashboard.state import RunState

LEAVE_SCREEN, SHOW_CURSOR = b"\x1b[?1049l", b"\x1b[?25h"
SMALL = settings(rounds=1_000_000, pace=100, graph__nodes=3, data__dim=10)


def round_of(out):
    return json.loads((out / "status.json").read_text())["round"]


def test_the_default_run_is_paced_and_leaving_restores_the_terminal(tmp_path, terminal):
    with terminal("run", "--out", tmp_path) as screen:
        screen.shows("LIVE")
        assert screen.modes() != screen.modes_before
        screen.type(" ")
        screen.shows("HELD")
        screen.type("q")
        assert screen.process.wait(120) == 130
        until(lambda: b"\nfolder " in screen.output)
        assert screen.modes() == screen.modes_before
    _, left, after = screen.output.partition(LEAVE_SCREEN)
    assert left
    assert SHOW_CURSOR in after
    assert b"interrupted at round" in after
    assert summary(tmp_path)["status"] == "interrupted"
    assert not any(is_alive(event["pid"]) for event in events(tmp_path, "started"))
    scenario = load_scenario(tmp_path / "scenario.toml")
    assert scenario.pace == WATCHED_PACE
    assert 15 < scenario.rounds / scenario.pace < 25


def test_fault_steers_a_run_that_outlives_a_frozen_and_a_killed_watch(tmp_path, terminal):
    with launched(tmp_path, *SMALL) as run:
        run.wait_for("learning")
        control = Path(json.loads((tmp_path / "control.json").read_text())["socket"])
        assert stat.S_IMODE(control.parent.stat().st_mode) == 0o700

        with terminal("watch", tmp_path) as screen:
            screen.shows("LIVE")
            cut = peergrad("fault", tmp_path, "cut", "0-1")
            assert cut.stdout.startswith("fault 0: cut on 0-1 from round"), cut.stderr
            screen.shows("1 link cut")
            for number in (signal.SIGSTOP, signal.SIGKILL):
                screen.process.send_signal(number)
                goal = round_of(tmp_path) + 100
                until(lambda goal=goal: round_of(tmp_path) > goal)
                assert "active" in give_order(str(tmp_path), ["list"], None)[1]

        before = (tmp_path / "scenario.toml").read_text()
        wrong = peergrad("fault", tmp_path, "kill", "7")
        assert (wrong.returncode, "no node '7'" in wrong.stderr) == (2, True)
        assert (tmp_path / "scenario.toml").read_text() == before
        give_order(str(tmp_path), ["heal"], None)
        run.wait_for("fault", active=False)
        run.process.send_signal(signal.SIGINT)
        assert run.finish() == 130
    assert not control.parent.exists()
    with pytest.raises(InputError, match="nothing to steer"):
        give_order(str(tmp_path), ["kill", "1"], None)

    piped = peergrad("watch", tmp_path)
    assert (piped.returncode, "draws on a terminal" in piped.stderr) == (2, True)
    with terminal("watch", tmp_path) as screen:
        screen.shows("REPLAY")
        screen.type("q")
        assert screen.process.wait(60) == 0
        until(lambda: b"interrupted at round" in screen.output.partition(LEAVE_SCREEN)[2])


async def test_the_owner_reaches_a_network_that_was_started_by_hand(tmp_path, viewing, terminal):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    keys, out = tmp_path / "keys", tmp_path / "run"
    assert peergrad("keys", *SMALL, "--coordinator", address, "--out", keys).returncode == 0
    parts = [["coordinator", *SMALL], ["monitor", "--out", out]]
    with ExitStack() as stack:
        for part in parts + [["agent", "--node", node] for node in "012"]:
            process = stack.enter_context(subprocess.Popen([*PEERGRAD, *part], cwd=tmp_path))
            stack.callback(process.kill)
        until(lambda: events(out, "learning"))

        with terminal("watch", address, cwd=tmp_path) as screen:
            screen.shows("LIVE")
            assert "cut on 0-1" in give_order(f"tcp://{address}", ["cut", "0-1"], keys)[0]
            screen.shows("1 link cut")

        client = stack.enter_context(connect(address, keys))
        async with viewing(LiveSource(RunState(address), client.read, client.ask)) as viewer:
            await viewer.until(lambda: viewer.row("0")[-1:] == ["1/2"])
            await viewer.press("h")
            await viewer.until(lambda: viewer.row("0")[-1:] == ["2/2"])
            await viewer.sees("events", "healed: cut on 0-1")
        (saved,) = load_scenario(out / "scenario.toml").faults
        assert saved.start < saved.end
