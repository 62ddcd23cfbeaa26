"""A user's model, held to finite differences."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from peergrad.api._settings import scenario_of
from peergrad.base.arrays import Array
from peergrad.base.errors import CheckError, InputError
from peergrad.learning.losses import Loss, Task
from peergrad.learning.model import Model, Samples
from peergrad.learning.torch_model import TorchModel
from peergrad.learning.user_model import PluginModel
from peergrad.scenario.learning import build_model, task_of
from peergrad.scenario.model import of_kind
from peergrad.scenario.own_model import tried

STEP = 1e-6
TOLERANCE = 1e-4  # relative to the slope, or to the typical one
_ROWS, _WEIGHTS, _DIRECTIONS = 11, 100, 5

Function = Callable[[Array], tuple[float, Array]]  # from weights to the value and its gradient


def check_model(
    model: Any,
    *,
    features: int | Sequence[int] = 7,
    classes: int = 2,
    loss: type[Loss] | str | None = None,
    seed: int = 0,
) -> None:
    """Raise `CheckError` unless the model's gradient is that of its value, on random rows.

    At a kink, any slope between the two sides' passes.

    Args:
        model: Whatever `run` takes as its model.
        features: The numbers in a row, or the shape of an image.
        classes: How many; 0 to predict a number.
        loss: By default it follows from `classes`.
    """
    shape = (features,) if isinstance(features, int | np.integer) else tuple(features)
    if min(shape, default=0) < 1 or classes == 1 or classes < 0:
        raise InputError("features must be 1 or more, and classes 0, or 2 or more.")
    with scenario_of({}, {"model": model, "loss": loss}) as scenario:
        usual: Task = "multiclass" if classes > 2 else "binary" if classes else "regression"
        task = task_of(scenario) or usual
        linear = build_model(scenario, task, math.prod(shape), max(classes, 2), 1)
        try:
            built = of_kind(scenario.model, linear, False, None, shape)
            built = tried(built, scenario.data, None, single_rows=False)
        except InputError as error:
            raise CheckError(
                f"{error}\nIt was tried with features={features} and classes={classes}."
            ) from error
    rng = np.random.default_rng(seed)
    pool = {"binary": [-1, 1], "multiclass": range(classes)}.get(task) or rng.normal(size=_ROWS)
    targets = rng.choice(np.array(pool, dtype=np.float64), _ROWS)
    samples = Samples(rng.standard_normal((_ROWS, built.features)), targets)
    start, again = (built.initial(np.random.default_rng(seed)) for _ in range(2))
    if not np.array_equal(start, again):
        raise CheckError("The initial weights differ from call to call. Draw them from rng alone.")
    w = start.astype(np.float64)
    # Away from the start, whose zeros would hide a wrong term.
    w += 0.3 * (np.abs(w).mean() or 1 / math.sqrt(built.features)) * rng.standard_normal(len(w))
    if isinstance(built, PluginModel):
        _check_habits(built, w, samples)
    _check_slopes(*_function(built, samples), w, rng)


def _function(model: Model, samples: Samples) -> tuple[Function, int]:
    """With it comes how many of the weights are trained."""
    if isinstance(model, TorchModel):
        return model.in_float64(samples), model.flat.trained
    if isinstance(model, PluginModel):
        own = model.own
        return lambda w: (own.value(w, *samples), own.gradient(w, *samples)), model.size
    return lambda w: (float(model.value(w, samples)), model.gradient(w, samples)), model.size


def _check_habits(model: PluginModel, w: Array, samples: Samples) -> None:
    own, (features, targets) = model.own, samples
    for method, arguments in (
        (own.scores, (w, features)),
        (own.value, (w, features, targets)),
        (own.gradient, (w, features, targets)),
    ):
        name, given = method.__qualname__, [part.copy() for part in arguments]
        first = np.array(method(*given))
        if not all(map(np.array_equal, given, arguments)):
            raise CheckError(f"{name} changes its arguments. Write a = a - b, not a -= b.")
        if not np.isfinite(first).all():
            raise CheckError(f"{name} is not finite on rows of standard normal numbers.")
        if not np.array_equal(first, method(*given)):
            raise CheckError(f"{name} differs from call to call. Keep no state, and draw nothing.")
    each = [own.value(w, features[[row]], targets[[row]]) for row in range(len(targets))]
    if not np.isclose(np.mean(each), own.value(w, features, targets)):
        raise CheckError(f"{own.value.__qualname__} must be the mean of the rows' own values.")


def _check_slopes(function: Function, trained: int, w: Array, rng: np.random.Generator) -> None:
    """Single weights tell where it is wrong. Directions through all of them miss none."""
    value, gradient = function(w)
    typical = float(np.sqrt(np.mean(gradient[:trained] ** 2)))
    chosen = np.sort(rng.choice(trained, min(trained, _WEIGHTS), replace=False)).tolist()
    for weight in [*chosen, *[None] * _DIRECTIONS]:
        direction = np.zeros(len(w))
        if weight is None:
            direction[:trained] = rng.standard_normal(trained) / math.sqrt(trained)
        else:
            direction[weight] = 1.0
        right = (function(w + STEP * direction)[0] - value) / STEP
        left = (value - function(w - STEP * direction)[0]) / STEP
        slope = float(gradient @ direction)
        slack = TOLERANCE * (abs(slope) + typical) + 1e-8 * abs(value)
        if not min(left, right) - slack <= slope <= max(left, right) + slack:
            where = "Along a random direction" if weight is None else f"For w[{weight}]"
            raise CheckError(
                "The model's gradient is not that of its value.\n"
                f"{where} it gives {slope:.6g}, but finite differences give "
                f"{(left + right) / 2:.6g}."
            )
