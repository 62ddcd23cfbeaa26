"""What release 74c4423 stored opens, runs again and resumes. make.py says how it was made.

Only the command and `peergrad.api` are used, so these tests hold whatever moves inside.
"""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from released.placeholders import unpack
from running import PEERGRAD, estimates, events, peergrad_here, summary
from services.processes import Services

from peergrad.api import open_run, run

HERE = Path(__file__).parent
STORED = HERE / "stored"
COMMANDS = json.loads((HERE / "stored_55c6467/commands.json").read_text())


@pytest.fixture
def stored(tmp_path, monkeypatch):
    unpack(STORED, tmp_path)
    monkeypatch.chdir(tmp_path)


pytestmark = pytest.mark.usefixtures("stored")


def succeeds(*arguments):
    done = peergrad_here(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_has_learned(folder):
    assert summary(folder)["status"] == "finished"
    assert open_run(folder).score("heat-test.csv") > 0.9


@pytest.mark.parametrize(
    ("name", "data", "classes"),
    [("regression", "heat.csv", []), ("classes", "sales.csv", ["no", "yes"])],
)
def test_a_finished_run_opens(name, data, classes):
    result = open_run(name)
    assert result.summary["status"] == result.events[-1]["status"] == "finished"
    assert (result.nodes, result.classes, result.missed) == ([0, 1, 2], classes, [])
    assert result.estimates.shape == (1, 3, len(result.features))
    assert result.metrics["round"].max() == result.summary["round"]
    assert result.plot().axes
    assert result.score(data) > 0.5


def test_a_finished_run_is_shown_again_and_reported():
    assert "finished at round 40" in succeeds("run", "--resume", "regression")
    succeeds("report", "regression")
    assert "heat.csv" in Path("regression/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "engine"),
    [("regression", "live"), ("regression", "sim"), ("regression", "batch"), ("classes", "sim")],
)
def test_a_finished_runs_scenario_runs_again(name, engine):
    again = run(f"{name}/scenario.toml", engine=engine, out="again", quiet=True)
    measure = "r2" if name == "regression" else "accuracy"
    assert again.summary["test"][measure] >= summary(name)["test"][measure] - 0.05


def test_a_model_predicts_as_it_did():
    assert succeeds("predict", "model", "sales.csv") == Path("expected/model.csv").read_text()
    expected = np.loadtxt("expected/regression.csv", delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_allclose(open_run("regression").predict("heat-test.csv"), expected, 1e-6)


@pytest.mark.parametrize("name", ["diffusion", "flow", "interrupted"])
def test_a_stopped_run_resumes(name):
    assert open_run(name).events
    succeeds("run", "--resume", name)
    assert events(name, "resumed-run")[0]["round"] >= 40
    assert_has_learned(name)


def test_a_run_that_was_killed_between_two_trials_keeps_the_first():
    assert run(resume="trials", quiet=True).summary["trials"] == 2
    assert [event["trial"] for event in events("trials", "learning")] == [0, 1]
    with np.load("expected/trials.npz") as expected:
        np.testing.assert_array_equal(estimates("trials")[0], expected["nodes"][0])


@pytest.mark.parametrize("name", ["flow-lossy", "flow-async"])
def test_a_stopped_run_with_faults_or_in_async_mode_resumes(name):
    result = run(resume=name, quiet=True)
    assert events(name, "resumed-run")[0]["round"] >= 40
    assert result.summary["nodes"]["alive"] == 3
    assert result.summary["train"]["accuracy"] > 0.9


@pytest.mark.parametrize("change", ["a further row", "another label"])
def test_an_interrupted_run_never_mixes_in_other_rows(change):
    text = Path("heat.csv").read_text()
    changed = text + "1,2,3\n" if change == "a further row" else text.replace("heat", "cold")
    Path("heat.csv").write_text(changed)
    test = Path("heat-test.csv")
    test.write_text(changed.partition("\n")[0] + "\n" + test.read_text().partition("\n")[2])
    run(resume="interrupted", quiet=True)
    assert not events("interrupted", "resumed-run")
    (earlier,) = Path("interrupted/earlier").iterdir()
    assert open_run(earlier).summary["status"] == "interrupted"


@pytest.mark.parametrize(
    "line", ["--resume sweep", "sweep.toml --vary seed=1..3 --set trials=2 --out sweep"]
)
def test_a_sweep_resumes(line):
    assert "1 done already" in succeeds("sweep", *line.split(), "--jobs", 1)
    for cell in range(3):
        assert summary(f"sweep/cells/{cell:04}")["status"] == "finished"


@pytest.mark.parametrize("name", ["shared", "private"])
def test_a_killed_fleet_carries_on_with_its_keys_and_state(name):
    lines = [
        f"coordinator {name}.toml --state {name}/coordinator",
        f"monitor {name}.toml --state {name}/monitor",
    ]
    for node in range(2):
        own = f"--data heat-{node}.csv" if name == "private" else f"{name}.toml"
        lines.append(f"agent {own} --node {node} --state {name}/{node}")
    logs = [Path(f"{number}.log") for number in range(len(lines))]
    with ExitStack() as held:
        processes = []
        for line, log in zip(lines, logs, strict=True):
            output = held.enter_context(log.open("w"))
            process = subprocess.Popen([*PEERGRAD, *line.split()], stdout=output, stderr=output)
            processes.append(held.enter_context(process))
            held.callback(process.kill)
        for process, log in reversed([*zip(processes, logs, strict=True)]):
            assert process.wait(120) == 0, [each.read_text() for each in (log, logs[0])]
    for log in logs:
        assert "refused" not in log.read_text()
    for log in logs[2:]:
        assert re.search(r"rejoining at round [1-9]", log.read_text())

    now = summary(f"{name}/run")
    assert (now["status"], now["round"], now["nodes"]["alive"]) == ("finished", 600, 2)
    assert open_run(f"{name}/0/model").score("heat-test.csv") > 0.9


def test_a_killed_fleet_can_then_grow():
    succeeds("keys", "--upgrade")
    with Services(Path()) as services:
        services.start("coordinator", "private.toml", "--state", "private/coordinator").wait_for(
            "listening"
        )
        address = json.loads(Path("keys/public.json").read_text())["address"]
        succeeds("fleet", address, "add", "gw", "--neighbours", "0,1", "--out", "gw-keys")
        new = services.agent("gw", "--keys", "gw-keys", "--data", "heat.csv", "--out", "gw")
        new.wait_for("listening")
        founders = [
            services.agent(node, "--data", f"heat-{node}.csv", "--state", f"private/{node}")
            for node in range(2)
        ]
        new.ends_with(0)
        for agent in founders:
            assert "change 1: added node gw" in agent.ends_with(0)
    models = [open_run(folder) for folder in ("gw", "private/0/model")]
    assert min(model.score("heat-test.csv") for model in models) > 0.9
    np.testing.assert_allclose(models[0].estimates, models[1].estimates, atol=0.25)


def test_a_program_that_uses_every_public_name_runs():
    Path("empty").mkdir()
    command = [sys.executable, HERE / "public_names.py"]
    done = subprocess.run(command, cwd="empty", capture_output=True, text=True, timeout=280)
    assert done.stdout == "all names work\n", done.stderr


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.quick
def test_every_command_and_flag_is_still_there(command):
    listed = re.findall(r"(?<![\w-])--?[a-z][\w-]*", succeeds(*command.split(), "--help"))
    assert {*COMMANDS[command], "--help"} <= set(listed)
