"""ℓ₁ penalties, balls and full gradients: the optimum, and the baselines that must reach it."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.sparse import csr_array
from sklearn.linear_model import Lasso

from peergrad.base.errors import InputError
from peergrad.learning.config import LearningConfig
from peergrad.learning.model import LinearModel, Samples
from peergrad.learning.samples import FULL, GaussianClasses, LinearSignal, Partition, Table
from peergrad.learning.scoring.baselines import Consumed
from peergrad.learning.scoring.objective import objective_of
from peergrad.learning.scoring.replay import AsyncReplay, Replay
from peergrad.learning.steps import StepRule
from peergrad.scenario import scenario_from
from peergrad.scenario.prepare import prepare


def trial_of(model, step, partition):
    config, initial = LearningConfig(model, "diffusion", step, 150), np.zeros((3, model.size))
    return SimpleNamespace(config=config, partition=partition, initial=initial, laplacian_radius=0)


def table_of(rows, dim, loss="squared"):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((rows, dim)) + 0.5 * rng.standard_normal((rows, 1))
    targets = features[:, :4] @ [2, -1, 0.5, 1] + rng.standard_normal(rows)
    if loss == "softmax":
        return Table(features, np.digitize(targets, [-1, 1]).astype(float))
    return Table(features, targets if loss == "squared" else np.sign(targets))


def optimum_of(model, source):
    return objective_of(model, Partition(source, 1, 0, 1)).optimum


@pytest.mark.parametrize(("rows", "dim", "scale"), [(200, 20, 1), (200, 20, 1e5), (60, 1100, 1)])
def test_the_optimum_is_scikit_learns_lasso(rows, dim, scale):
    table = table_of(rows, dim)
    table = Table(table.features, scale * table.targets)
    lasso = Lasso(0.2 * scale, fit_intercept=False, tol=1e-14, max_iter=10**5)
    wanted = lasso.fit(table.features, table.targets).coef_
    found = optimum_of(LinearModel("squared", 0.0, dim, l1=0.2 * scale), table)
    np.testing.assert_allclose(found, wanted, atol=1e-8 * scale)
    assert ((found == 0) == (wanted == 0)).all()


def test_the_hinge_optimum_is_that_of_a_linear_program():
    table, l1 = table_of(100, 8, "hinge"), 0.05
    signed = table.features * table.targets[:, None]
    costs = np.r_[np.full(16, l1), np.full(100, 0.01)]
    wanted = linprog(costs, -np.hstack([signed, -signed, np.eye(100)]), -np.ones(100)).fun
    objective = objective_of(LinearModel("hinge", 0.0, 8, l1=l1), Partition(table, 1, 0, 1))
    assert objective.optimum_risk == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("keys", [{}, {"l1": 0.03}, {"radius": 0.6}, {"l1": 0.03, "radius": 0.6}])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_full_gradients_take_the_centralized_learner_to_the_optimum(loss, keys):
    dense = table_of(61, 6, loss)
    shards = np.array_split(np.argsort(dense.targets), 3)  # of 21, 20 and 20 rows
    partition = Partition(Table(csr_array(dense.features), dense.targets), 1, 0, 3, shards, FULL)
    model = LinearModel(loss, 0.2, 6, 3 * (loss == "softmax"), **keys)
    objective, step = objective_of(model, partition), StepRule(0.5, power=0.0)
    replay = Replay(trial_of(model, step, partition))
    replay.advance_to(150, Consumed.everything(3, 150))

    np.testing.assert_allclose(replay.centralized, objective.optimum, atol=1e-7)
    assert objective.excess(replay.centralized) < 1e-13
    assert (objective.excess(replay.alone) > 1e-3).all()
    if "radius" in keys:
        assert np.linalg.norm(objective.optimum) == pytest.approx(0.6)
        assert np.linalg.norm(replay.alone, axis=1).max() <= 0.6 + 1e-12


def test_the_async_baselines_take_the_same_proximal_steps():
    partition = Partition(table_of(60, 6), 1, 0, 3, np.array_split(np.arange(60), 3), FULL)
    model, step = LinearModel("squared", 0.0, 6, l1=0.3, radius=1.0), StepRule(0.2, power=0.0)
    lockstep, other = (kind(trial_of(model, step, partition)) for kind in (Replay, AsyncReplay))
    for replay in (lockstep, other):
        replay.advance_to(9, Consumed.everything(3, 9))
    np.testing.assert_allclose(other.alone, lockstep.alone, atol=1e-12)
    np.testing.assert_allclose(other.centralized, lockstep.centralized, atol=1e-12)


@pytest.mark.parametrize("keys", [{"l1": 0.1}, {"radius": 0.5}, {"l1": 0.1, "radius": 0.5}])
@pytest.mark.parametrize(
    ("loss", "source"),
    [("logistic", GaussianClasses(3, 1.5, 1.0)), ("block-squared", LinearSignal(3, 2))],
)
def test_on_generated_data_the_optimum_is_that_of_many_samples(loss, source, keys):
    model = LinearModel(loss, 0.01, 3, rows_per_sample=source.rows_per_sample, **keys)
    features, targets = source.draw(np.random.default_rng(0), 0, 20_000)
    samples, w = Samples(features.reshape(-1, 3), targets.ravel()), np.zeros(3)
    for _ in range(60):
        w = model.prox(w - 0.5 * model.gradient(w, samples), 0.5)
    np.testing.assert_allclose(optimum_of(model, source), w, atol=0.04)


def test_prox_solves_its_own_problem():
    model, w = LinearModel("squared", 0.0, 4, l1=0.5, radius=1.0), np.array([2.0, -1.0, 0.1, 0.6])
    wanted = minimize(
        lambda v: 0.5 * np.abs(v).sum() + (v - w) @ (v - w) / 0.8,
        w / 3,
        constraints={"type": "ineq", "fun": lambda v: 1 - v @ v},
        tol=1e-12,
    )
    np.testing.assert_allclose(model.prox(w, 0.4), wanted.x, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"data.batch_size": "full"}, "is a stream"),
        ({"data.batch_size": "all"}, "'full'|\"full\""),
        ({"data.batch_size": "full", "data.source": "iris", "algorithm.window": 2}, "window"),
        ({"model.l1": 0.1, "data.drift": 0.01}, "data.drift"),
        ({"model.radius": 0}, "model.radius"),
    ],
)
def test_what_cannot_work_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        prepare(scenario_from({}).with_values(keys))
