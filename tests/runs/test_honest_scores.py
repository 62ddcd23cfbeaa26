"""Curves, tables and advice say what a reader takes them for."""

import time

import networkx as nx
import numpy as np
import pytest

from peergrad.api import compare, run
from peergrad.monitor import live
from peergrad.monitor.scorekeeper import Scorekeeper
from peergrad.protocol.messages import Report
from peergrad.results import curves
from peergrad.results.folder import RunFolder
from peergrad.results.verdict import of_new_rows
from peergrad.scenario import scenario_from
from peergrad.scenario.prepare import prepare
from peergrad.views.dashboard.painter import gain_line
from peergrad.views.dashboard.state import RunState
from peergrad.views.names import name_of

QUICK = {"engine": "batch", "rounds": 20, "regret": "off", "graph": {"nodes": 3}}
STILL = {"step": "constant", "mu": 1e-12}


def two_classes(rows, share=0.5):
    rng = np.random.default_rng(rows)
    return rng.standard_normal((rows, 2)), (np.arange(rows) < share * rows).astype(int)


@pytest.mark.parametrize("products", [curves.CURVE_PRODUCTS, 1])
def test_a_model_that_stands_still_has_a_level_curve(tmp_path, monkeypatch, products):
    monkeypatch.setattr(curves, "CURVE_PRODUCTS", products)
    np.save(start := tmp_path / "start.npy", [1.0, -1.0, 0.0])
    rows, targets = two_classes(60)
    keys = {"test": two_classes(3000), "algorithm": STILL | {"initial": start}}
    result = run(QUICK, rows=rows, targets=targets, out=tmp_path / "run", quiet=True, **keys)
    curve = result.metrics.query("metric == 'test_accuracy' and learner == 'nodes'")["value"]
    assert curve.nunique() == 1
    if products > 1:
        assert curve.iloc[-1] == pytest.approx(result.summary["test"]["mean"]["accuracy"])


def test_the_worst_node_and_the_mean_have_names_of_their_own():
    assert name_of("test.accuracy") == "worst test accuracy"
    assert name_of("test.mean.accuracy") == name_of("test_accuracy") == "test accuracy"


@pytest.mark.parametrize(("share", "advised"), [(0.5, False), (0.05, True)])
def test_class_weights_are_advised_only_for_a_rare_class(tmp_path, share, advised):
    np.save(start := tmp_path / "start.npy", [0.0, 0.0, -1.0])
    rows, targets = two_classes(200, share)
    keys = {"rows": rows, "targets": targets, "algorithm": STILL | {"initial": start}}
    found = run(QUICK, out=tmp_path / "run", quiet=True, **keys).summary["warnings"]
    (text,) = (each["text"] for each in found if each["code"] == "class-never-predicted")
    assert ("class_weight" in text) == advised
    (of_fleet,) = of_new_rows({"accuracy": 1 - share, "unpredicted": 1}, ["no", "yes"], False)
    assert ("class_weight" in of_fleet.text) == advised


def test_constant_steps_are_ranked_on_many_rounds_and_a_tie_is_not_bold(tmp_path):
    shared = QUICK | {"rounds": 100, "trials": 3, "data": {"dim": 3}}
    shared["algorithm"] = {"name": "diffusion", "step": "constant"}
    entries = [{"label": str(mu), "set": {"algorithm.mu": mu}} for mu in (0.1, 0.1001)]
    found = compare(shared, entries, out=tmp_path, quiet=True, jobs=1)
    late = found.runs["0.1"].metrics.query("metric == 'excess_risk' and round > 90")
    late = late.query("learner == 'nodes' and node.isna()")
    assert late["round"].nunique() == 10
    assert found.table["last_tenth.excess_risk.mean"][0] == pytest.approx(late["value"].mean())
    table = (tmp_path / "table.md").read_text()
    assert ("**" in table, "Level for the best: 0.1; 0.1001" in table) == (False, True)


def test_waiting_for_a_core_does_not_put_off_the_baselines(tmp_path, monkeypatch):
    """Each look at the clock finds it 60 ms on, as on a machine that is very busy."""
    trial = prepare(scenario_from(QUICK | {"data": {"dim": 3}})).trial(0)
    clock = iter(np.arange(1000) * 0.06)
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    monkeypatch.setattr(time, "thread_time", lambda: 0.0)
    keeper = Scorekeeper(3, 3, trial.scored_rounds, 0.0)
    scores = live.LiveScores(trial, RunFolder(tmp_path), keeper)
    for round_ in range(1, 11):
        for node in range(3):
            told = (round_, 0.0, [(0, round_)], np.zeros((0, 7)), np.ones(3))
            keeper.add(Report("", node, 1, "learning", *told), time.monotonic())
        status = scores.update()
    assert status["baseline_round"] == 10

    watched = RunState("run")
    watched.take_status(status | {"baseline_round": 0}, 0.0)
    assert "still replaying the baselines" in gain_line(watched, watched.nodes(), 100).plain


def test_names_come_back_from_the_metrics_and_a_node_is_the_second_argument(tmp_path):
    names = ["=a", "'=a", "b"]
    rows, targets = two_classes(60)
    keys = {"engine": "batch", "rounds": 5, "graph": nx.path_graph(names)}
    result = run(rows=rows, targets=targets, out=tmp_path, quiet=True, **keys)
    assert sorted(result.metrics["node"].dropna().unique()) == sorted(names)
    assert list(result.predict(rows, "b", 0)) == list(result.predict(rows, node="b"))
    (tmp_path / "network.json").unlink()
    assert sorted(result.metrics["node"].dropna().unique()) == sorted(names)
