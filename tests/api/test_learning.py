"""What whole runs learn: from public files, sparse files, uneven splits and a drifting source."""

import subprocess
from contextlib import suppress

import networkx as nx
import numpy as np
import psutil
import pytest
import running
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from peergrad.api import run

BATCH = {"engine": "batch", "regret": "off", "quiet": True}


@pytest.mark.parametrize(
    ("name", "test", "loss", "optimums_score"),
    [
        ("a9a", "a9a.t", "logistic", 0.8443),
        ("adult.data", "adult.test", "logistic", 0.8453),
        ("spambase.data", None, "logistic", 0.9181),
        ("winequality-red.csv", None, "squared", 0.3557),
    ],
)
def test_the_worst_node_scores_like_the_optimum(name, test, loss, optimums_score, public_files):
    data = public_files / "data"
    result = run(data=data / name, test=test and data / test, loss=loss, **BATCH)
    assert (result.summary["round"], len(result.nodes)) == (5000, 8)
    scores = result.summary["test" if test else "train"]
    measure, margin = ("r2", 0.025) if loss == "squared" else ("accuracy", 0.015)
    assert scores[measure] == pytest.approx(optimums_score, abs=margin)
    worst = int(np.argmin(scores["nodes"]))
    assert result.score(data / (test or name), node=worst) == pytest.approx(scores[measure])


def test_softmax_on_digits_scores_like_scikit_learn():
    rows, digits = load_digits(return_X_y=True)
    features = np.column_stack([StandardScaler().fit_transform(rows), np.ones(len(rows))])
    reference = LogisticRegression(C=1 / (0.01 * len(rows)), fit_intercept=False)
    expected = reference.fit(features, digits).score(features, digits)
    result = run(data="digits", loss="softmax", model={"rho": 0.01}, **BATCH)
    assert result.summary["train"]["accuracy"] == pytest.approx(expected, abs=0.02)
    assert np.abs(result.estimates - reference.coef_.ravel()).max() < 0.1


def summed_pss(pid):
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (launcher := psutil.Process(pid), *launcher.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                total += process.memory_full_info().pss
    return total


@pytest.mark.skipif(not psutil.LINUX, reason="PSS is Linux's")
def test_sparse_data_stays_sparse_in_a_live_run():
    """As dense rows, this file would take 8 GB."""
    rng = np.random.default_rng(0)
    rows = sparse.random_array((20_000, 50_000), density=4e-4, format="csr", random_state=rng)
    dump_svmlight_file(rows, np.sign(rows @ rng.normal(size=50_000)), "wide.svm")
    peak = 0
    with running.launched("out", "--data", "wide.svm", "--rounds", 30) as wide:
        while wide.process.poll() is None:
            peak = max(peak, summed_pss(wide.process.pid))
            with suppress(subprocess.TimeoutExpired):
                wide.process.wait(0.25)
        assert wide.finish() == 0, wide.output
    assert running.estimates("out").shape == (1, 8, 50_001)
    assert 100e6 < peak < 1e9


@pytest.mark.parametrize("source", ["gaussian-classes", "linear-signal"])
def test_a_constant_step_follows_a_drift_that_a_shrinking_one_loses(source):
    keys = {"data": {"source": source, "dim": 2, "drift": np.pi / 2000}, "rounds": 1000, **BATCH}
    constant = run(algorithm={"step": "constant", "mu": 0.1}, **keys)
    shrinking = run(algorithm={"step": "inverse", "mu": 1.0, "offset": 10.0}, **keys)
    start = 0 if source == "gaussian-classes" else np.pi / 4
    first, last = constant.estimates[0].T
    assert np.arctan2(last, first) == pytest.approx([start + np.pi / 2] * 8, abs=0.3)
    risks = [result.summary["excess_risk"]["mean"] for result in (constant, shrinking)]
    assert 5 * risks[0] < risks[1]
    if source == "linear-signal":  # E H'H = I, and a quarter turn has taken (1, 1) to (−1, 1)
        distances = ((constant.estimates[0] - [-1, 1]) ** 2).sum(axis=1)
        assert constant.summary["excess_risk"]["nodes"] == pytest.approx(distances, abs=2e-3)


@pytest.mark.parametrize(
    "split", [{"split": "dirichlet", "alpha": 0.1}, {"split": "column", "by": "site"}]
)
def test_uneven_shards_reach_the_optimum_of_all_the_rows(split):
    rng = np.random.default_rng(0)
    site = rng.choice(3, 600, p=[0.7, 0.2, 0.1])
    x = rng.normal(size=600)
    columns = {"site": np.array(["mill", "dam", "ridge"])[site], "x": x, "y": x + 3 * site}
    plain = {"standardize": False, "drop": [] if "by" in split else ["site"]}
    graph = nx.path_graph(["ridge", "mill", "dam"])
    result = run(rows=columns, data=split | plain, graph=graph, rounds=3000, **BATCH)

    features = np.column_stack([x, np.ones(600)])
    ridge = np.linalg.solve(features.T @ features + 6 * np.eye(2), features.T @ columns["y"])
    assert np.abs(result.estimates - ridge).max() < 0.1
    alone = running.estimates(result.folder, "alone")[0]
    assert np.abs(alone - ridge).max() > 1
    if "by" in split:  # alone, a node learns its own site's intercept
        assert alone[:, 1] == pytest.approx([6, 0, 3], abs=0.15)
