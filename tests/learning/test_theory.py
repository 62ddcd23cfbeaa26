import numpy as np
import pytest

from peergrad.learning.model import LinearModel, Samples
from peergrad.learning.samples import GaussianClasses, Partition
from peergrad.learning.scoring import theory
from peergrad.learning.scoring.objective import objective_of
from peergrad.learning.scoring.risk import Curvature
from peergrad.learning.scoring.theory import mean_square_bound, predict
from peergrad.learning.steps import StepRule

PAPER = objective_of(LinearModel("logistic", 5, 500), Partition(GaussianClasses(500, 1.5), 1, 0, 8))


def ring(nodes):
    return sum(np.roll(np.eye(nodes), shift, axis=0) for shift in (-1, 0, 1)) / 3


LIMIT = 25.8122  # of N i times the excess risk: μ²/2 Σ λ R/(2μλ − 1)


def on_ring(curvature, step, error, rounds, nodes=8):
    eigenvalues = np.linalg.eigvalsh(ring(nodes))
    return predict(curvature, step, eigenvalues, np.ones(nodes) / nodes, error, rounds)


def test_the_papers_setting():
    rounds = np.array([2000, 20_000])
    prediction = on_ring(PAPER.curvature(), StepRule(0.9), -PAPER.optimum, rounds)
    np.testing.assert_allclose(8 * rounds * prediction.paper, 23.0794, atol=1e-4)
    assert prediction.theory[-1] == pytest.approx(LIMIT / (8 * rounds[-1]), rel=2e-3)
    assert not prediction.reasons


@pytest.mark.parametrize(("nodes", "decibels"), [(32, 1.6), (64, 4.0)])
def test_the_asymptote_is_too_low_on_long_rings(nodes, decibels):
    prediction = on_ring(PAPER.curvature(), StepRule(0.9), -PAPER.optimum, [2000], nodes)
    assert 10 * np.log10(prediction.theory * nodes * 2000 / LIMIT) == pytest.approx(decibels, 0.05)


def test_a_star_with_uniform_weights_pays_for_its_perron_vector():
    perron = np.array([8] + [2] * 7) / 22
    star = predict(PAPER.curvature(), StepRule(0.9), None, perron, -PAPER.optimum, [2000])
    even = on_ring(PAPER.curvature(), StepRule(0.9), -PAPER.optimum, [2000])
    assert 10 * np.log10(star.paper / even.paper) == pytest.approx(1.82, abs=0.005)
    assert star.theory is None
    assert "symmetric" in star.reasons["theory"]


@pytest.mark.parametrize(
    ("step", "batch", "spread"), [(StepRule(0.5, 10), 1, 0), (StepRule(0.02, power=0), 3, 0.2)]
)
def test_the_recursion_and_the_bound_match_a_simulation(step, batch, spread):
    model, source, rng = (
        LinearModel("logistic", 2, 6),
        GaussianClasses(6, 1.5),
        np.random.default_rng(0),
    )
    objective = objective_of(model, Partition(source, 1, 0, 8, batch_size=batch))
    w, rounds, measured = spread * rng.normal(size=(300, 8, 6)), [1, 10, 300], []
    prediction = on_ring(objective.curvature(), step, w - objective.optimum, rounds)
    for round_ in range(1, 301):
        features, targets = source.draw(rng, 0, 2400 * batch)
        samples = Samples(features.reshape(300, 8, batch, 6), targets.reshape(300, 8, batch))
        w = ring(8) @ (w - step(round_) * model.gradient(w, samples))
        if round_ in rounds:
            measured.append(objective.excess(w).mean())
    np.testing.assert_allclose(measured, prediction.theory, rtol=0.1)

    bound = mean_square_bound(objective.curvature(), step, [300])
    if step.power:  # Theorem 1 ignores cooperation, which gains up to N
        assert bound / 12 < objective.squared_distance(w).mean() < bound
    else:
        assert bound is None


def test_merging_near_eigenvalues_changes_little(monkeypatch):
    rng = np.random.default_rng(0)
    curvature = Curvature(np.geomspace(0.01, 3, 200), np.eye(200), rng.random(200))
    case = (curvature, StepRule(20, 100), rng.normal(size=200), [300, 0, 10], 200)
    exact = on_ring(*case).theory
    assert exact[1] == pytest.approx(0.5 * curvature.eigenvalues @ case[2] ** 2)
    monkeypatch.setattr(theory, "MAX_RECURSION_WORK", 0)
    np.testing.assert_allclose(on_ring(*case).theory, exact, rtol=0.03)


@pytest.mark.parametrize(
    ("step", "missing", "reason"),
    [
        (StepRule(0.9, average=True), {"theory", "paper"}, "last iterate"),
        (StepRule(0.05), {"paper"}, "above 1"),
        (StepRule(0.1, power=0.5), {"paper"}, "mu/i"),
        (StepRule(9.0, power=0), {"theory", "paper"}, "diverges"),
    ],
)
def test_a_curve_that_does_not_apply_has_a_reason(step, missing, reason):
    prediction = on_ring(PAPER.curvature(), step, -PAPER.optimum, [200])
    assert {name for name in theory.CURVES if getattr(prediction, name) is None} == missing
    assert set(prediction.reasons) == missing
    assert reason in " ".join(prediction.reasons.values())


def test_limits_and_warnings():
    one, start = np.ones(1), np.zeros(1)
    curvature = Curvature(one, np.eye(1), one, steps_per_pass=50)
    assert predict("why", StepRule(1), one, one, start, [9]).reasons["paper"] == "why"
    large = predict(curvature, StepRule(1), None, np.ones(2001) / 2001, start, [9])
    assert "2,001 nodes" in large.reasons["theory"]
    single = predict(curvature, StepRule(1), one, one, start, [100])
    assert single.theory == pytest.approx(0.5 / 100)  # the variance of a mean
    assert "2.0 passes" in single.note
