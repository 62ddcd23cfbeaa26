"""Scenarios from keyword arguments, with __ for a dot."""

from peergrad.experiments.engines.batch import Batch
from peergrad.experiments.prepare import prepare
from peergrad.experiments.scenario import load_scenario


def first_trial(**keys):
    overrides = {key.replace("__", "."): value for key, value in keys.items()}
    return prepare(load_scenario(overrides={"engine": "batch"} | overrides)).trial(0)


def final_estimates(trial):
    batch = Batch([trial])
    for _ in range(trial.recipe.rounds):
        batch.step()
    return batch.estimates[0]
