"""A user's slope, held to finite differences of their loss."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from peergrad.api._errors import CheckError
from peergrad.experiments.recipes import task_of
from peergrad.experiments.scenario import scenario_from
from peergrad.experiments.scenario.plugins import is_plugin, read_plugin
from peergrad.learning.arrays import Array
from peergrad.learning.errors import InputError
from peergrad.learning.losses import LOSSES, Loss

STEP = 1e-6
TOLERANCE = 1e-5  # relative
_ESTIMATES, _ROWS, _CLASSES = 3, 400, 4


def check_loss(loss: type[Loss] | str, *, targets: ArrayLike | None = None, seed: int = 0) -> None:
    """Raise `CheckError` unless `slope` is the derivative of `value`, on the engines' shapes.

    At a kink, any slope between the two sides' passes. A `smoothness` that is too low gives a
    warning. For a loss of only some targets, such as counts, give examples in `targets`.
    """
    own, rng = _load(loss), np.random.default_rng(seed)
    class_axis = (_CLASSES,) if own.task == "multiclass" else ()
    scales = rng.choice([0.1, 1.0, 5.0], (_ESTIMATES, _ROWS, *[1] * len(class_axis)))
    scores = scales * rng.standard_normal((_ESTIMATES, _ROWS, *class_axis))
    usual = {"binary": [-1, 1], "multiclass": range(_CLASSES)}.get(own.task)
    pool = targets if targets is not None else usual or rng.normal(0, 2, _ROWS)
    labels = rng.choice(np.asarray(pool, dtype=np.float64).ravel(), _ROWS)

    values = _call(own.value, scores, labels, scores.shape[:2])
    slopes = _call(own.slope, scores, labels, scores.shape)
    for method, together in ((own.value, values), (own.slope, slopes)):
        _check_independent(method, scores, labels, together)

    curvatures = []
    for index, nudge in enumerate(STEP * np.eye(_CLASSES) if class_axis else [STEP]):
        slope = slopes[..., index] if class_axis else slopes
        right = (_call(own.value, scores + nudge, labels, values.shape) - values) / STEP
        left = (values - _call(own.value, scores - nudge, labels, values.shape)) / STEP
        outside = np.maximum(np.minimum(left, right) - slope, slope - np.maximum(left, right))
        errors = outside / (1 + np.abs(slope) + 1e-3 * np.abs(values))
        if errors.max() > TOLERANCE:
            worst = np.unravel_index(errors.argmax(), errors.shape)
            raise CheckError(
                f"{own.slope.__qualname__} is not the derivative of value, at "
                f"{(errors > TOLERANCE).mean():.0%} of the points tried.\n"
                f"At the score {np.round(scores[worst], 6)} and the target {labels[worst[1]]:g} "
                f"it gives {slope[worst]:.6g}, but finite differences give "
                f"{(left[worst] + right[worst]) / 2:.6g}."
            )
        change = _call(own.slope, scores + nudge, labels, scores.shape) - slopes
        curvatures.append((change[..., index] if class_axis else change) / STEP)
    if (curvature := np.quantile(curvatures, 0.99)) > 1.01 * own.smoothness:
        warnings.warn(
            f"{type(own).__name__}.smoothness is {own.smoothness:g}, but the second derivative "
            f"reaches {curvature:.3g}. The auto step may diverge: raise it.",
            stacklevel=2,
        )


def _load(loss: type[Loss] | str) -> Loss:
    if isinstance(loss, str):
        scenario = scenario_from({"model": {"loss": loss}})
        task_of(scenario)  # refuses what a run would refuse
        name = str(scenario.model.loss)
        return (read_plugin("loss", name).load(Loss) if is_plugin(name) else LOSSES[name])()  # type: ignore[type-abstract]
    if not (isinstance(loss, type) and issubclass(loss, Loss)):
        raise InputError(f'Give a subclass of peergrad.api.Loss or "module:Name", not {loss!r}.')
    if loss.task not in ("binary", "multiclass", "regression"):
        raise InputError(f'{loss.__name__}.task must be "binary", "multiclass" or "regression".')
    return loss()


def _call(
    method: Callable[[Array, Array], Array], scores: Array, targets: Array, shape: tuple[int, ...]
) -> Array:
    name, given = method.__qualname__, (scores.copy(), targets.copy())
    shapes = f"scores of shape {scores.shape} and targets of shape {targets.shape}"
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(method(*given), dtype=np.float64)
    except Exception as error:
        raise CheckError(
            f"{name} fails on {shapes}: {error!r}\n"
            "It must work on whole arrays: use numpy.where, not if."
        ) from error
    if not (np.array_equal(given[0], scores) and np.array_equal(given[1], targets)):
        raise CheckError(f"{name} changes its arguments. Write a = a - b, not a -= b.")
    if result.shape != shape:
        raise CheckError(
            f"{name} gives shape {result.shape} for {shapes}, where {shape} is due.\n"
            "Give a result for each sample, not their sum or mean."
        )
    if not np.isfinite(result).all():
        raise CheckError(
            f"{name} is not finite for some scores within ±{np.abs(scores).max():.0f}.\n"
            "If the loss takes only some targets, give examples as targets=..."
        )
    return result


def _check_independent(
    method: Callable[[Array, Array], Array], scores: Array, targets: Array, together: Array
) -> None:
    """An agent passes one sample, and the batch engine many at once."""
    for row in range(0, _ROWS, 20):
        one = slice(row, row + 1)
        alone = _call(method, scores[0, one], targets[one], together[0, one].shape)
        if not np.allclose(alone, together[0, one]):
            raise CheckError(
                f"{method.__qualname__} of one sample depends on the others in the array.\n"
                "Reduce over no axis but that of the classes, which is the last."
            )
