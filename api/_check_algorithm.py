"""A user's algorithm, held to the same estimates on every engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import networkx as nx
import numpy as np

from peergrad.api._errors import CheckError
from peergrad.api._settings import scenario_of
from peergrad.experiments.prepare import Experiment, prepare
from peergrad.experiments.runner import Run
from peergrad.learning.algorithms.base import Algorithm, Inbox, Links, Tick
from peergrad.learning.arrays import Array
from peergrad.learning.errors import InputError, RunError
from peergrad.learning.learner import Learner
from peergrad.learning.model import Samples
from peergrad.learning.recipe import Recipe
from peergrad.monitor.folder import RunFolder

TOLERANCE = 1e-9  # relative to the largest weight

# Degrees 1 to 3, and no two axes of one length, so that a mix-up of axes cannot go unseen.
_EDGES = ((0, 1), (1, 2), (2, 0), (2, 3), (3, 4))
_SETTING = {
    "rounds": 60,
    "regret": "off",
    "data": {"dim": 7, "offset": 1.0, "split": "sorted"},
    "model": {"loss": "logistic", "rho": 0.1},
    "algorithm": {"step": "inverse", "mu": 1.0, "offset": 20.0},
}
_CONDITIONS: dict[str, list[dict[str, Any]]] = {
    "without faults": [],
    "under loss, delay and duplication": [
        {"kind": "loss", "probability": 0.3},
        {"kind": "delay", "min": 0, "max": 3, "start": 20},
        {"kind": "duplicate", "probability": 0.2},
    ],
}
_LIKELY_CAUSE = (
    "Move between a node and its links only by links.spread, links.total and links.mix; reduce "
    "with axis=-1, keepdims=True; choose with pick, not if; keep all state in node and links."
)


def check_algorithm(
    algorithm: type[Algorithm] | Algorithm | str,
    *,
    engines: Sequence[str] = ("sim", "batch", "live"),
    **keys: Any,
) -> None:
    """Raise `CheckError` unless the engines give the same estimates, with and without faults.

    `keys` are those of [algorithm], such as the class's fields or a shorter step. This shows that
    the code keeps the engines' rules. It does not show that the algorithm converges.
    """
    if len(set(engines)) < 2:
        raise InputError('Give two engines or more to compare, such as engines=("sim", "batch").')
    for condition, faults in _CONDITIONS.items():
        estimates: dict[str, Array] = {}
        for engine in engines:
            changes = {"algorithm": {"name": algorithm, **keys}, "engine": engine, "faults": faults}
            with scenario_of(_SETTING, changes) as scenario:
                experiment = prepare(scenario, graph=nx.Graph(_EDGES))
            title = f"{type(experiment.recipe.algorithm).__name__}, {condition},"
            if not estimates and not faults:
                _check_purity(experiment.recipe)
            with _blaming(f"{title} fails on the {engine} engine"):
                estimates[engine] = _estimates(experiment)
        _compare(title, estimates)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RunError as error:
        raise CheckError(f"{what}: {error}") from error
    except Exception as error:
        raise CheckError(f"{what}: {error!r}\n{_LIKELY_CAUSE}") from error


def _estimates(experiment: Experiment) -> Array:
    with TemporaryDirectory(prefix="peergrad-") as scratch:
        folder = RunFolder(Path(scratch, "run"))
        with Run(experiment, folder) as running:
            summary = running.execute()
        if summary["status"] != "finished":
            raise RunError(summary["reason"])
        with np.load(folder.estimates) as arrays:
            return np.asarray(arrays["nodes"][0])


def _compare(title: str, estimates: Mapping[str, Array]) -> None:
    (first, expected), *others = estimates.items()
    for engine, found in others:
        difference = np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-300)
        if not difference <= TOLERANCE:
            raise CheckError(
                f"{title} gives other estimates on the {engine} engine than on {first}: they "
                f"differ by {difference:.2g} of their size.\n{_LIKELY_CAUSE}"
            )


def _check_purity(recipe: Recipe) -> None:
    """A change in place can look right on every engine, yet spoil a checkpoint or a restart."""
    size, rng = recipe.model.size, np.random.default_rng(0)
    links = Links(np.array([0.25, 0.25]), np.array([-1.0, 1.0]), 4.0)
    learner = Learner(recipe, rng.standard_normal(size), links)
    vectors = {name: rng.standard_normal((2, size)) for name in learner.sent_vectors}
    inbox = Inbox(**vars(learner.empty_inbox) | vectors | {"heard": np.True_})
    tick = Tick(1, 0.01, True, recipe.model, Samples(rng.standard_normal((1, size)), np.ones(1)))
    steps: dict[str, Callable[[], None]] = {
        "adapt": lambda: learner.adapt(tick),
        "combine": lambda: learner.combine(inbox, tick, 1),
    }
    for method, step in steps.items():
        title = f"{type(recipe.algorithm).__name__}.{method}"
        held = learner.snapshot() | {f"inbox.{name}": value for name, value in vectors.items()}
        copies = {name: np.copy(value) for name, value in held.items()}
        with _blaming(f"{title} fails"):
            step()
        if changed := [name for name in held if not np.array_equal(held[name], copies[name], True)]:
            raise CheckError(
                f"{title} changes {changed[0].replace('link.', 'links.')} in place. "
                "Write a = a - b, not a -= b."
            )
