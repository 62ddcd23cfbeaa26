"""A model that is not linear runs and is scored, with no optimum."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from peergrad.base.records import record
from peergrad.experiments.runner import Run
from peergrad.learning.config import LearningConfig
from peergrad.learning.model import Model
from peergrad.protocol.packing import pack, unpack
from peergrad.results.folder import RunFolder
from peergrad.scenario import scenario_from
from peergrad.scenario.prepare import prepare


@record("Neuron")
class Neuron(Model):
    """a · tanh(h·v), with w = (v, a)."""

    @property
    def size(self):
        return self.features + 1

    @property
    def centre(self):
        return np.append(np.zeros(self.features), 1.0)

    def _hidden(self, w, features):
        return np.tanh(np.vecdot(features, w[..., None, :-1]))

    def scores(self, w, features):
        return w[..., -1:] * self._hidden(w, features)

    def loss_gradient(self, w, samples, weights):
        hidden, gain = self._hidden(w, samples.features), w[..., -1:]
        slopes = self.loss.slope(gain * hidden, samples.targets)
        slopes = slopes if weights is None else slopes * weights
        inner = ((slopes * gain * (1 - hidden**2))[..., None] * samples.features).sum(axis=-2)
        return np.concatenate([inner, np.vecdot(slopes, hidden)[..., None]], axis=-1)


def experiment_of(engine, **keys):
    keys |= {"engine": engine, "rounds": 150, "graph.nodes": 4}
    keys |= {"data.source": "breast-cancer", "data.test": 0.25}
    keys |= {"model.rho": 0.01, "algorithm.precondition": False}  # so that the step suits it
    linear = prepare(scenario_from({}).with_values(keys))
    model = Neuron("logistic", 0.01, linear.dataset.features)
    start = replace(linear._start, model=model)
    return replace(linear, config=replace(linear.config, model=model), _start=start)


def finish(experiment, path):
    folder = RunFolder(path)
    with Run(experiment, folder) as run:
        summary = run.execute()
    with np.load(folder.estimates) as estimates:
        return summary, dict(estimates)


@pytest.mark.parametrize(
    ("engine", "keys"), [("sim", {}), ("sim", {"mode": "async"}), ("batch", {"trials": 2})]
)
def test_a_run_has_scores_and_baselines_but_no_excess_risk(tmp_path, engine, keys):
    summary, estimates = finish(experiment_of(engine, **keys), tmp_path)

    assert summary["status"] == "finished"
    assert summary["train"]["accuracy"] > 0.9
    assert summary["test"]["accuracy"] > 0.9
    assert set(summary["excess_risk"].values()) == {None}
    assert summary["gain_db"] is summary["gap_db"] is summary["optimum_risk"] is None
    assert summary["regret"]["global"] is None
    assert (summary["nodes"]["alive"], summary["warnings"]) == (4, [])
    for learner in ("nodes", "alone", "centralized"):
        assert (estimates[learner][..., -1] > 1).all()  # each has learned to trust its neuron
    with (tmp_path / "metrics.csv").open() as file:
        metrics = {row["metric"] for row in csv.DictReader(file)}
    scores = {"test_loss", "test_accuracy", "worst_test_loss", "worst_test_accuracy"}
    assert metrics == {"disagreement", "bytes", *scores}


def test_the_engines_agree_and_name_the_dead(tmp_path):
    crash = {"kind": "crash", "nodes": [2], "start": 100}
    (summary, sim), (_, batch) = (
        finish(experiment_of(engine, faults=[crash]), tmp_path / engine)
        for engine in ("sim", "batch")
    )
    assert summary["nodes"]["dead"] == [2]
    for learner, estimates in sim.items():
        np.testing.assert_allclose(estimates, batch[learner], atol=1e-9)


def test_it_can_be_sent_to_an_agent():
    config = experiment_of("sim").config
    assert unpack(pack(config), LearningConfig) == config
