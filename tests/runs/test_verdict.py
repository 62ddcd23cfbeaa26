"""A bad result is never reported as a good one, and ordinary sensor tables are learned."""

import numpy as np
import pytest
import running
from sklearn.linear_model import Ridge

from peergrad.api import Algorithm, Loss, RunError, run
from peergrad.cli.report import report

ROWS = 400


def table(kind):
    rng = np.random.default_rng(3)
    rows = rng.standard_normal((ROWS, 5))
    if kind == "spikes":
        rows[rng.choice(ROWS, 5), range(5)] = 60.0
    if kind == "heavy tails":
        rows = rng.lognormal(0, 2, rows.shape)
    signal = (rows - rows.mean(axis=0)) / rows.std(axis=0) @ [2.0, -1.0, 0.5, 1.0, 0.0]
    return rows, signal + 0.3 * rng.standard_normal(ROWS) + 1013 * (kind == "offset")


def summary_of(out, **keys):
    """Of a run that may have diverged."""
    try:
        return run({"engine": "batch", "rounds": 2000}, out=out, quiet=True, **keys).summary
    except RunError:
        return running.summary(out)


def codes(summary):
    return [each["code"] for each in summary["warnings"]]


@pytest.mark.parametrize("nodes", [1, 2, 8])
@pytest.mark.parametrize("kind", ["spikes", "heavy tails", "offset"])
def test_the_defaults_reach_the_ridge_solution(tmp_path, kind, nodes):
    rows, targets = table(kind)
    scaled = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    best = Ridge(alpha=1.0).fit(scaled, targets)
    summary = summary_of(tmp_path, rows=rows, targets=targets, graph={"nodes": nodes})
    assert summary["train"]["r2"] == pytest.approx(best.score(scaled, targets), abs=0.005)
    misfit = np.mean((best.predict(scaled) - targets) ** 2) + best.coef_ @ best.coef_ / ROWS
    assert summary["optimum_risk"] == pytest.approx(misfit / 2)
    assert not codes(summary)
    assert np.isfinite(summary["gain_db"])


@pytest.mark.parametrize("split", ["iid", "dirichlet"])
def test_the_engines_agree_on_the_cap_and_the_intercept(tmp_path, split):
    rows, targets = table("spikes")
    keys = {"rows": rows, "targets": targets + 500, "rounds": 200, "data.split": split}
    for engine in ("batch", "sim"):
        summary_of(tmp_path / engine, engine=engine, **keys)
    for learner in ("nodes", "alone", "centralized"):
        batch, sim = (running.estimates(tmp_path / own, learner) for own in ("batch", "sim"))
        np.testing.assert_allclose(batch, sim, rtol=0, atol=1e-9)


class Poisson(Loss):
    smoothness = 400.0

    def value(self, scores, targets):
        return np.exp(scores) - targets * scores

    def slope(self, scores, targets):
        return np.exp(scores) - targets


def test_under_a_log_link_the_intercept_starts_at_the_logarithm_of_the_mean(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((ROWS, 2))
    counts = rng.poisson(np.exp(5 + 0.2 * rows[:, 0])).astype(float)
    assert summary_of(tmp_path, rows=rows, targets=counts, loss=Poisson)["status"] == "finished"
    np.testing.assert_allclose(running.estimates(tmp_path)[0, 0], [0.2, 0, 5], atol=0.03)


def test_a_scenario_of_format_1_runs_under_todays_rules(tmp_path):
    rows, targets = table("spikes")
    summary = summary_of(tmp_path, rows=rows, targets=targets, format=1)
    assert (summary["status"], summary["train"]["r2"] > 0.9) == ("finished", True)


class Drift(Algorithm):
    """It ends at `place` on the first axis, whatever the data."""

    def adapt(self, node, links, tick):
        node.w = 0 * node.w + np.eye(node.w.shape[-1])[0] * self.place

    def combine(self, node, links, inbox, tick):
        pass


class Backwards(Drift):
    place = -0.2


class FarBackwards(Drift):
    place = -0.5


GAUSSIAN = {"data": {"dim": 4, "separation": 1.0}, "model": {"loss": "squared", "rho": 0.0}}


def test_twice_the_zero_models_risk_is_the_line(tmp_path):
    """J(w) = ((1 − w₁)² + w₁²)/2, which is 0.5 at zero, 0.74 at −0.2 and 1.25 at −0.5."""
    poor = summary_of(tmp_path / "poor", algorithm=Backwards, **GAUSSIAN)
    assert poor["status"] == "finished"
    assert codes(poor) == ["worse-than-constant"]
    useless = summary_of(tmp_path / "useless", algorithm=FarBackwards, **GAUSSIAN)
    assert (useless["status"], useless["gain_db"]) == ("diverged", None)
    assert "FarBackwards does so even with no links" in useless["reason"]


def test_a_diverged_baseline_gives_no_gain(tmp_path):
    """The nodes average away the noise that makes a lone node unstable."""
    keys = {"algorithm": {"step": "constant", "mu": 0.12}, "graph": "complete"}
    summary = summary_of(tmp_path, **GAUSSIAN | {"data": {"dim": 20}}, **keys)
    assert (summary["status"], summary["gain_db"]) == ("finished", None)
    assert codes(summary) == ["alone-diverged"]
    assert summary["gap_db"] == pytest.approx(0, abs=0.5)


def test_a_lone_node_with_one_class_has_not_diverged(tmp_path):
    data = {"dim": 4, "offset": 2.0, "split": "sorted"}
    summary = summary_of(tmp_path, data=data, model={"loss": "hinge", "rho": 0.001})
    assert summary["excess_risk"]["alone"] + summary["optimum_risk"] > 0.2
    assert summary["gain_db"] > 15
    assert not codes(summary)
    assert "fits its own rows" in summary["notes"][-1]


class TwoWells(Loss):
    """A shallow well at a residual of 0, and a deep one at 3."""

    smoothness = 20.0

    def value(self, scores, targets):
        return -0.2 * np.exp(-((scores - targets) ** 2)) - np.exp(-((scores - targets - 3) ** 2))

    def slope(self, scores, targets):
        near, far = scores - targets, scores - targets - 3
        return 0.4 * near * np.exp(-(near**2)) + 2 * far * np.exp(-(far**2))


def test_a_risk_below_the_supposed_optimum_is_reported(tmp_path):
    rng = np.random.default_rng(0)
    np.save(start := tmp_path / "start.npy", [0.0, 3.0])
    keys = {"rows": rng.standard_normal((ROWS, 1)), "targets": 0.01 * rng.standard_normal(ROWS)}
    summary = summary_of(tmp_path / "run", loss=TwoWells, algorithm={"initial": start}, **keys)
    assert summary["excess_risk"]["mean"] < -0.5
    assert "below-optimum" in codes(summary)
    assert summary["gain_db"] is None


def test_a_radius_that_excludes_the_optimum_is_named_everywhere(tmp_path):
    keys = running.settings(algorithm__name="saddle-point", algorithm__radius=0.01, data__dim=4)
    done = running.peergrad_here("run", "--engine=batch", "--rounds=500", "--out", tmp_path, *keys)
    assert done.returncode == 0
    assert "optimum-out-of-reach" in codes(running.summary(tmp_path))
    report([tmp_path])
    for text in (done.stdout, (tmp_path / "report.html").read_text()):
        assert "algorithm.radius = 0.01 excludes the optimum" in text


class Unlucky(Algorithm):
    """It blows up where the first weight starts above 0.5."""

    def adapt(self, node, links, tick):
        node.w = node.w * np.where(node.w[..., :1] > 0.5, 10.0, 0.9)

    def combine(self, node, links, inbox, tick):
        pass


@pytest.mark.parametrize("engine", ["batch", "sim"])
def test_one_trial_that_diverges_leaves_those_before_it_whole(tmp_path, engine):
    starts = np.zeros((4, 1, 4))
    starts[2] = 1.0
    np.save(tmp_path / "starts.npy", starts)
    algorithm = {"name": Unlucky, "initial": tmp_path / "starts.npy"}
    keys = {"engine": engine, "rounds": 200, "trials": 4, "algorithm": algorithm}
    summary = summary_of(tmp_path / "run", **keys, **GAUSSIAN)
    assert (summary["status"], summary["trials"]) == ("diverged", 2)
    assert summary["round"] < 200
    assert not running.estimates(tmp_path / "run")[:2].any()


def test_a_one_node_model_starts_every_node(tmp_path):
    summary_of(tmp_path / "one", graph={"nodes": 1}, **GAUSSIAN)
    start = {"initial": tmp_path / "one" / "estimates.npz", "step": "constant", "mu": 1e-12}
    summary_of(tmp_path / "many", algorithm=start, rounds=1, **GAUSSIAN)
    one, many = (running.estimates(tmp_path / name) for name in ("one", "many"))
    np.testing.assert_allclose(many, one.repeat(8, axis=1), atol=1e-9)
