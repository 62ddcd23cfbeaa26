"""The matrix P by which every node multiplies its gradient on a table, and the step that suits it.

SGD barely moves along the directions in which the rows vary little, and correlated features have
many. P evens them out. It is the same on every node, so the risk and its optimum don't change.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from peergrad.base.arrays import Array
from peergrad.learning.losses import SLOPE_BOUNDS
from peergrad.learning.model import LinearModel
from peergrad.learning.samples import Table
from peergrad.learning.steps import StepRule, auto_step, curvature_bound

MAX_FEATURES = 256  # a step costs their square
LEAST_VARIANCE = 1e-3  # a direction with less is not evened out
ROUNDING = 1e-10  # of a column's mean square, which keeps huge collinear columns apart
LEAST_FLATNESS, MOST_FLATNESS = 2.0, 16.0


def preconditioned(
    model: LinearModel, table: Table, bound: float, auto: bool
) -> tuple[LinearModel, StepRule]:
    """The model with P, and the `auto` step for L = `bound`: 1/(ρ′ i + L √(1 + i/100)), warmed up.

    P is scaled so that L stays what it was. A step size then keeps its scale, which matters to a
    rule that normalises the gradient, as Adam does. ρ′ is the penalty's least curvature under P.
    It is mostly tiny, and a step that hardly fell would stay noisy, and biased by its cap.
    """
    smoothness = model.loss.smoothness
    matrix, mean_square_norm = inverse_moment(table, model.rho / smoothness)
    flatness = _flatness(model, table, matrix) if auto else 1.0
    least, most = model.rho * np.linalg.eigvalsh(matrix)[[0, -1]].clip(0)
    # Under P the whole risk bends by `smoothness` at most, which a large batch must still bear.
    first, later = (
        max(curvature_bound(float(most), bend, mean_square_norm), smoothness)
        for bend in (smoothness, smoothness / flatness)
    )
    scale = curvature_bound(model.rho, smoothness, table.mean_square_norm) / later
    step = replace(auto_step(0.0, bound), ridge=scale * float(least), start=later / first)
    return replace(model, preconditioner=scale * matrix, flatness=flatness), step


def inverse_moment(table: Table, ridge: float) -> tuple[Array, float]:
    """P before its scaling, (mean h hᵀ + (10⁻³ + `ridge`) I)⁻¹, and the mean of hᵀPh.

    `ridge` is ρ over the loss's smoothness. Without it, P would magnify the penalty's gradient.
    """
    product: Any = table.features.T @ table.features
    total = product if isinstance(product, np.ndarray) else product.toarray()
    moment = total / len(table.targets)
    damped = moment + np.diag(LEAST_VARIANCE + ridge + ROUNDING * moment.diagonal())
    scales = np.outer(*[np.sqrt(damped.diagonal())] * 2)  # columns come in any unit
    inverse = np.linalg.inv(damped / scales) / scales
    return (inverse + inverse.T) / 2, float(np.vdot(inverse, moment))


def _flatness(model: LinearModel, table: Table, inverse: Array) -> float:
    """How many times less than its bound a classifier's loss bends near the optimum: a guess.

    It bends by p (1 − p), so little where classes are rare, many or easy to tell apart. The
    squared error of a least-squares fit to the classes is above the mean of that, and the more so
    the smaller it is. Only a bounded slope forgives a guess that is too high.
    """
    if model.loss_name not in SLOPE_BOUNDS:
        return 1.0
    if model.class_weights:  # which undo a class's rarity
        return LEAST_FLATNESS
    classes, rows = np.unique(table.targets), len(table.targets)
    means = np.array([(table.targets == own) @ table.features for own in classes]) / rows
    error = (1 - np.vdot(means, means @ inverse)) / len(classes)
    ratio = 0.25 / max(float(error), 1e-3)
    return float(np.clip(LEAST_FLATNESS * ratio**2, LEAST_FLATNESS, MOST_FLATNESS))
