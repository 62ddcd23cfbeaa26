"""The whole path, through the real command and real processes."""

import csv
import json

import numpy as np
import pytest
from running import estimates, events, is_alive, launched, peergrad, run_here, settings, summary

from peergrad.learning.samples import Feed, GaussianClasses

ROUNDS = 2000


@pytest.fixture(scope="module")
def papers_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper") / "run"
    done = peergrad("run", "--rounds", ROUNDS, "--out", out, "--set", "algorithm.name=diffusion")
    assert done.returncode == 0, done.stderr
    return out, done.stdout


def test_eight_nodes_learn_eight_times_faster(papers_run):
    out, printed = papers_run
    result = summary(out)
    assert result["optimum_risk"] == pytest.approx(0.6447291963, abs=1e-10)
    assert result["gain_db"] == pytest.approx(9, abs=1)
    assert result["gap_db"] < 0.3
    assert f"{result['gain_db']:.2f} dB" in printed
    messages = result["messages"]
    assert messages["sent"] == messages["delivered"] == 16 * ROUNDS
    assert messages["lost"] == messages["late"] == messages["rejected"] == 0


def test_the_estimates_are_those_of_a_plain_loop(papers_run):
    drawn = [Feed(GaussianClasses(500, 1.5), 1, 0, k).take(0, ROUNDS) for k in range(8)]
    w, alone, central = np.zeros((8, 500)), np.zeros((8, 500)), np.zeros(500)
    for i in range(1, ROUNDS + 1):
        h = np.array([own.features[i - 1, 0] for own in drawn])
        y = np.array([own.targets[i - 1] for own in drawn])

        def gradients(at, h=h, y=y):
            return 5 * at - y * h / (1 + np.exp(y * (h * at).sum(axis=1, keepdims=True)))

        psi = w - 0.9 / i * gradients(w)
        w = (psi + np.roll(psi, 1, axis=0) + np.roll(psi, -1, axis=0)) / 3
        alone = alone - 0.9 / i * gradients(alone)
        central = central - 0.9 / i * gradients(central).mean(axis=0)
    for name, expected in (("nodes", w), ("alone", alone), ("centralized", central)):
        np.testing.assert_allclose(estimates(papers_run[0], name)[0], expected, rtol=0, atol=1e-10)


def test_the_run_folder_tells_the_whole_story(papers_run):
    out, _ = papers_run
    started = events(out, "started")
    roles = sorted(event["role"] for event in started)
    assert roles == [*["agent"] * 8, "coordinator", "monitor", "supervisor"]
    assert len({event["pid"] for event in started}) == 11
    assert "done" in (out / "logs" / "agent-7.log").read_text()
    assert not any(is_alive(event["pid"]) for event in started)
    assert len(events(out, "learning")) == 1
    with (out / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["round"] == str(ROUNDS)]
    last = {(r["learner"], r["node"]): r["value"] for r in rows if r["metric"] == "excess_risk"}
    risks = summary(out)["excess_risk"]
    for learner in ("alone", "centralized", "theory", "paper"):
        assert float(last[learner, ""]) == pytest.approx(risks[learner])
    assert [float(last["nodes", str(k)]) for k in range(8)] == pytest.approx(risks["nodes"])
    json.loads((out / "summary.json").read_text(), parse_constant=pytest.fail)


def test_its_scenario_repeats_it(papers_run, tmp_path):
    out, _ = papers_run
    again = peergrad("run", out / "scenario.toml", "--engine", "batch", "--out", tmp_path / "run")
    assert again.returncode == 0, again.stderr
    np.testing.assert_allclose(estimates(tmp_path / "run"), estimates(out), rtol=0, atol=1e-10)


@pytest.mark.quick
def test_two_runs_at_once_do_not_meet(tmp_path):
    small = settings(rounds=400, pace=200, data__dim=8, graph__nodes=3)
    with launched(tmp_path / "a", *small) as one, launched(tmp_path / "b", *small) as other:
        assert one.finish() == other.finish() == 0
    np.testing.assert_array_equal(estimates(one.out), estimates(other.out))
    assert summary(one.out)["messages"]["rejected"] == 0


@pytest.mark.parametrize("engine", ["live", "sim", "batch"])
@pytest.mark.parametrize("nodes", [1, 2])
def test_one_node_and_two_both_work(tmp_path, engine, nodes):
    result = run_here(tmp_path, engine=engine, graph__nodes=nodes, rounds=300, trials=2)
    assert result["gain_db"] == pytest.approx(10 * np.log10(nodes), abs=1e-9 if nodes == 1 else 0.7)
    assert estimates(tmp_path).shape == (2, nodes, 500)


@pytest.mark.parametrize(
    ("name", "optimum"), [("a9a", 0.3727237469), ("heart_scale", 0.3787752433)]
)
def test_the_optimum_of_a_file_as_stored(tmp_path, public_files, name, optimum):
    source = str(public_files / "data" / name)
    keys = {"data__standardize": False, "data__intercept": False, "model__loss": "logistic"}
    result = run_here(tmp_path, data__source=source, rounds=100, model__rho=0.01, **keys)
    assert result["optimum_risk"] == pytest.approx(optimum, abs=1e-8)


def test_kdd_from_its_two_files(tmp_path, public_files):
    data = public_files / "data"
    keys = settings(data__test=data / "corrected.gz", data__negative="normal.")
    done = peergrad("run", "--data", data / "kddcup.data_10_percent.gz", *keys, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert summary(tmp_path)["test"]["accuracy"] >= 0.91
