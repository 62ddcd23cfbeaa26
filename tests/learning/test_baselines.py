from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from peergrad.api import Algorithm, run
from peergrad.learning.algorithms import ALGORITHMS
from peergrad.learning.config import LearningConfig
from peergrad.learning.model import LinearModel, Samples
from peergrad.learning.samples import FULL, GaussianClasses, LinearSignal, Partition, Table
from peergrad.learning.scoring.baselines import Baselines, Consumed
from peergrad.learning.scoring.regret_plan import plan_regret
from peergrad.learning.scoring.replay import AsyncReplay, Replay
from peergrad.learning.steps import StepRule

RNG = np.random.default_rng(0)
TABLE = Table(RNG.normal(size=(40, 4)), RNG.integers(3, size=40) * 1.0)
SHARDS = np.split(np.arange(40), [5, 15])
CASES = [
    (LinearModel("logistic", 0.5, 4), Partition(GaussianClasses(4, 1.0), 1, 0, 3)),
    (
        LinearModel("hinge", 0.5, 4),
        Partition(GaussianClasses(4, 1.0), 1, 0, 3, batch_size=2, window=3),
    ),
    (
        LinearModel("block-squared", 0.1, 4, 0, 5),
        Partition(LinearSignal(4, 5), 1, 0, 3, batch_size=2),
    ),
    (LinearModel("softmax", 0.1, 4, 3), Partition(TABLE, 1, 0, 3, SHARDS)),
    (LinearModel("softmax", 0.1, 4, 3), Partition(TABLE, 1, 0, 3, SHARDS, FULL)),
]
RANGES = [[(1, 30)], [(1, 8), (20, 27)], [(3, 12)]]


class PlainLearner:
    def __init__(self, w, rule, radius):
        self.w, self.reported, self.rule, self.radius = w, w, rule, radius
        self.count, self.first = 0, None

    def step(self, gradient, index, lockstep=True):
        self.count, self.first = self.count + 1, self.first or index
        self.w = self.w - self.rule(index) * gradient
        if self.radius:
            self.w = self.w * min(1, self.radius / np.linalg.norm(self.w))
        age = index - self.first + 1 if lockstep else self.count
        weight = 4 / (age + 3) if self.rule.average else 1
        self.reported = (1 - weight) * self.reported + weight * self.w


def trial_of(model, partition, rule, initial, name="flow-diffusion", **options):
    config = LearningConfig(model, name, rule, 30, options)
    return SimpleNamespace(config=config, partition=partition, initial=initial, laplacian_radius=3)


def learners(model, partition, auto, radius):
    """With a radius, the algorithm is one that projects. `auto` averages and caps."""
    rule = StepRule(4, 2, average=auto, capped=auto and partition.batch_size != FULL)
    initial = RNG.normal(size=(3, model.size)) / 10
    algorithm = {"name": "saddle-point", "radius": radius} if radius else {}
    alone = [PlainLearner(w, rule, radius) for w in initial]
    central = PlainLearner(initial.mean(axis=0), rule, radius)

    def gradient(w, node, samples, index):
        share = partition.shares[node]
        return share * model.gradient(w, samples, share * rule(index) if rule.capped else None)

    return trial_of(model, partition, rule, initial, **algorithm), alone, central, gradient


def assert_same(replay, alone, central):
    np.testing.assert_allclose(replay.alone, [own.reported for own in alone], atol=1e-10)
    np.testing.assert_allclose(replay.centralized, central.reported, atol=1e-10)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(("auto", "radius"), [(False, None), (True, 0.8)])
@pytest.mark.parametrize(("model", "partition"), CASES)
def test_lockstep_replay_matches_a_plain_loop(model, partition, auto, radius, apart):
    trial, alone, central, gradient = learners(model, partition, auto, radius)
    stream, played = partition.stream(), np.full((30, 3, model.size), np.nan)
    for step in range(30):
        gradients = []
        for node, own in enumerate(alone):
            if any(start <= step < stop for start, stop in RANGES[node]):
                samples, played[step, node] = stream.step(step, node), own.w
                own.step(gradient(own.w, node, samples, step + 1), step + 1)
                gradients.append(gradient(central.w, node, samples, step + 1))
        if gradients:
            central.step(np.mean(gradients, axis=0), step + 1)

    replay = Replay(trial, plan_regret(model, 3, 30, 1), apart)
    for round_ in (7, 7, 5, 30):
        replay.advance_to(round_, Consumed(RANGES))
    assert_same(replay, alone, central)
    np.testing.assert_allclose(replay.alone_played, played, atol=1e-10)


@pytest.mark.parametrize(("auto", "radius"), [(False, None), (True, 0.8)])
@pytest.mark.parametrize(("model", "partition"), CASES)
def test_async_replay_matches_a_plain_loop(model, partition, auto, radius):
    trial, alone, central, gradient = learners(model, partition, auto, radius)
    steps = [[step for span in own for step in range(*span)] for own in RANGES]
    clocks = [np.sort(RNG.integers(1, 18, len(own))) * 1.0 for own in steps]
    order = sorted((c, k, s) for k in range(3) for c, s in zip(clocks[k], steps[k], strict=True))
    stream, played = partition.stream(), np.full((30, 3, model.size), np.nan)
    replay, consumed = AsyncReplay(trial, plan_regret(model, 3, 30, 1)), Consumed(RANGES, clocks)
    halfway = next(place for place, (clock, _, _) in enumerate(order) if clock > 9)
    for index, first in enumerate(range(0, len(order), 3), 1):
        gradients = []
        for place, (clock, node, step) in enumerate(order[first : first + 3], first):
            if place == halfway:
                replay.advance_to(9, consumed)
                assert_same(replay, alone, central)
            samples, played[step, node] = stream.step(step, node), alone[node].w
            alone[node].step(gradient(alone[node].w, node, samples, clock), clock, lockstep=False)
            gradients.append(gradient(central.w, node, samples, index))
        central.step(np.sum(gradients, axis=0) / 3, index)

    replay.advance_to(17, consumed)
    assert_same(replay, alone, central)
    np.testing.assert_allclose(replay.alone_played, played, atol=1e-10)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_trials_side_by_side_equal_nodes_apart(name):
    model, rule = CASES[3][0], StepRule(0.5, average=True, capped=True, momentum=0.5)
    trials = [
        trial_of(model, Partition(TABLE, 1, k, 3, shards), rule, RNG.normal(size=(3, 12)), name)
        for k, shards in enumerate([SHARDS, SHARDS[::-1]])
    ]
    both, second = Baselines(trials), Baselines(trials[1:], apart=True)
    for round_ in range(1, 20):
        features, targets = RNG.normal(size=(6, 1, 4)), RNG.choice([0.0, 1.0, 2.0], (6, 1))
        active = RNG.random(6) < 0.4
        both.advance(round_, Samples(features, targets), active)
        second.advance(round_, Samples(features[3:], targets[3:]), active[3:])
    np.testing.assert_allclose(both.alone[1:], second.alone, equal_nan=False)
    np.testing.assert_allclose(both.centralized[1:], second.centralized, equal_nan=False)


@pytest.mark.parametrize("kind", [Replay, AsyncReplay])
def test_nothing_consumed_leaves_the_start(kind):
    replay = kind(trial_of(*CASES[0], StepRule(1), np.ones((3, 4))))
    replay.advance_to(5, Consumed([[], [], []], [[], [], []]))
    assert (replay.alone == 1).all()
    assert (replay.centralized == 1).all()


def test_the_first_releases_state_is_carried_on():
    trial = trial_of(*CASES[0], StepRule(1, average=True, momentum=0.5), np.ones((3, 4)))
    unbroken, resumed, stream = Baselines([trial]), Baselines([trial]), CASES[0][1].stream()
    for step in range(5):
        unbroken.advance(step + 1, stream.step(step))
    names = {"iterate": "node.w", "reported": "reported", "_momentum": "node._momentum"}
    old = {
        f"{learner}.{name}": unbroken.state()[f"{learner}.{now}"].reshape(shape)
        for learner, shape in (("alone", (1, 3, 4)), ("centralized", (1, 4)))
        for name, now in names.items()
    }
    resumed.restore(5, old)
    for own in (unbroken, resumed):
        own.advance(6, stream.step(5))
    np.testing.assert_array_equal(resumed.alone, unbroken.alone)
    np.testing.assert_array_equal(resumed.centralized, unbroken.centralized)


@dataclass(frozen=True)
class DeafAdam(Algorithm):
    """It also shakes its estimate by draws of its own, and never hears a neighbour."""

    node_vectors = ("first", "second")

    def adapt(self, node, links, tick):
        gradient = tick.gradient(node.w)
        node.first = 0.9 * node.first + 0.1 * gradient
        node.second = 0.99 * node.second + 0.01 * gradient**2
        noise = 0.1 * tick.normal(size=node.w.shape[-1])
        node.w = node.w - tick.mu * (node.first / (np.sqrt(node.second) + 1e-8) + noise)

    def combine(self, node, links, inbox, tick):
        pass


@dataclass(frozen=True)
class ForOneAgent(Algorithm):
    """It breaks the batch engine's rules: a norm over all axes, and an `if`."""

    def adapt(self, node, links, tick):
        gradient = tick.gradient(node.w)
        if node.number < 2:
            gradient = gradient / np.linalg.norm(gradient)
        node.w = node.w - tick.mu * gradient

    def combine(self, node, links, inbox, tick):
        pass


PAUSE = {"kind": "pause", "nodes": [1], "start": 20, "end": 50}
SLOW = {"kind": "slow", "nodes": [1], "factor": 5}
KEYS = {"data": {"source": "wine", "split": "dirichlet"}, "rounds": 80, "graph.nodes": 3}


@pytest.mark.parametrize(
    ("algorithm", "keys"),
    [
        (DeafAdam, {"engine": "batch", "trials": 2, "faults": [PAUSE]}),
        (
            DeafAdam,
            {"engine": "sim", "faults": [PAUSE], "model.kind": "mlp", "algorithm.step": "constant"},
        ),
        (DeafAdam, {"engine": "sim", "mode": "async", "faults": [SLOW]}),
        (DeafAdam, {"engine": "live"}),
        (DeafAdam, {"engine": "live", "mode": "async"}),
        (ForOneAgent, {"engine": "sim"}),
    ],
)
def test_an_algorithm_that_ignores_its_neighbours_gains_nothing(tmp_path, algorithm, keys):
    result = run(algorithm=algorithm, out=tmp_path, quiet=True, **KEYS, **keys)
    with np.load(tmp_path / "estimates.npz") as estimates:
        np.testing.assert_allclose(estimates["alone"], estimates["nodes"], atol=1e-5)
    assert "model.kind" in keys or abs(result.summary["gain_db"]) < 1e-6


@pytest.mark.parametrize("engine", ["batch", "sim"])
def test_on_one_node_the_centralized_learner_is_the_node(tmp_path, engine):
    keys = KEYS | {"graph.nodes": 1, "engine": engine}
    summary = run(algorithm=DeafAdam, out=tmp_path, quiet=True, **keys).summary
    assert abs(summary["gap_db"]) < 1e-6


@dataclass(frozen=True)
class NeedsANeighbour(ForOneAgent):
    def combine(self, node, links, inbox, tick):
        node.w = (node.w + inbox.w[0]) / 2


def test_a_class_that_fails_with_no_links_loses_only_its_baselines(tmp_path):
    summary = run(algorithm=NeedsANeighbour, engine="sim", out=tmp_path, quiet=True, **KEYS).summary
    assert summary["excess_risk"]["mean"] > 0
    assert summary["gain_db"] is summary["gap_db"] is None
    assert "alone-diverged" in [warning["code"] for warning in summary["warnings"]]
