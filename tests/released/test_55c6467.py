"""What release 55c6467 stored opens and goes on. make_55c6467.py says how it was made."""

from pathlib import Path

import numpy as np
import pytest
from released.placeholders import unpack
from running import events, peergrad_here, summary

from peergrad.api import Comparison, SweepResult, open_run, run

STORED = Path(__file__).with_name("stored_55c6467")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    unpack(STORED, tmp_path)
    monkeypatch.chdir(tmp_path)


def succeeds(*arguments):
    done = peergrad_here(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("name", "rows"), [("log", "log.csv"), ("network", "sales.csv")])
def test_a_model_predicts_as_it_did(name, rows):
    assert succeeds("predict", name, rows) == Path(f"expected/{name}.csv").read_text()


@pytest.mark.parametrize("name", ["log", "batched", "network", "fleet/run", "sweep", "comparison"])
def test_a_folder_is_reported(name):
    succeeds("report", name)
    assert "<svg" in (page := Path(name, "report.html").read_text()) or "<img" in page


@pytest.mark.parametrize("name", ["flow", "retired", "liar"])
def test_a_killed_run_goes_on_from_its_checkpoint(name):
    result = run(resume=name, quiet=True)
    assert events(name, "resumed-run")[0]["round"] >= 40
    assert result.summary["nodes"]["alive"] == 3
    assert result.summary["test"]["r2"] > (-np.inf if name == "liar" else 0.9)


@pytest.mark.parametrize("name", ["simulated", "batched"])
def test_a_finished_run_is_carried_on_from_its_last_state(name):
    before = open_run(name).metrics.query("learner == 'nodes' and round < 100")
    result = run(resume=name, rounds=200, quiet=True)
    after = result.metrics.query("learner == 'nodes' and round < 100")
    np.testing.assert_array_equal(after["value"], before["value"])
    assert result.summary["test"]["r2"] > 0.9
    assert result.summary["excess_risk"]["alone"] > 0


@pytest.mark.parametrize(("name", "rounds"), [("killed-log", None), ("log", 200)])
def test_a_run_whose_file_is_now_read_better_starts_again_and_loses_nothing(name, rounds):
    saved = {path.name: path.read_bytes() for path in Path(name, "checkpoints").iterdir()}
    assert run(resume=name, rounds=rounds, quiet=True).summary["test"]["r2"] > 0.8
    (kept,) = Path(name, "earlier").glob("before-*/checkpoints")
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == saved


def test_a_network_whose_weights_are_now_others_starts_again_and_loses_nothing():
    path = Path("flow/scenario.toml")
    path.write_text(path.read_text().replace("[model]\n", '[model]\nkind = "mlp"\n'))
    assert run(resume="flow", quiet=True).summary["status"] == "finished"
    assert not events("flow", "resumed-run")
    assert [*Path("flow/earlier").glob("before-*/checkpoints/*.npz")]


def test_a_sweep_resumes():
    assert "1 done already" in succeeds("sweep", "--resume", "sweep", "--jobs", 1)
    assert list(SweepResult("sweep").table["status"]) == ["finished"] * 3


def test_a_comparison_opens_and_takes_a_further_entry():
    assert list(Comparison("comparison").table["label"]) == ["diffusion", "consensus"]
    kept = {folder: summary(folder) for folder in Path("comparison").glob("*/*/cells/*")}
    with Path("comparison.toml").open("a") as file:
        file.write('[[compare]]\nlabel = "flow"\n')
    succeeds("compare", "comparison.toml", "--jobs", 1, "--out", "comparison")
    assert len(Comparison("comparison").table) == 3
    assert kept
    assert kept == {folder: summary(folder) for folder in kept}
