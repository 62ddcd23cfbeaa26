"""The matrix P by which every node multiplies its gradient on a table.

SGD barely moves along the directions in which the rows vary little, and correlated features have
many. P evens them out. It is the same on every node, so the risk and its optimum don't change.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from peergrad.base.arrays import Array
from peergrad.learning.model import LinearModel
from peergrad.learning.samples import Table
from peergrad.learning.steps import curvature_bound

MAX_FEATURES = 256  # a step costs their square
LEAST_VARIANCE = 1e-3  # a direction with less is not evened out
ROUNDING = 1e-10  # of a column's mean square, which keeps huge collinear columns apart


def preconditioned(model: LinearModel, table: Table, bound: float) -> tuple[LinearModel, float]:
    """The model with P, and the least curvature of its penalty under P.

    P is scaled so that L stays at `bound`. A step size then keeps its scale, which matters to a
    rule that normalises the gradient, as Adam does.
    """
    smoothness = model.loss.smoothness
    matrix, mean_square_norm = inverse_moment(table, model.rho / smoothness)
    least, most = model.rho * np.linalg.eigvalsh(matrix)[[0, -1]].clip(0)
    bend = replace(model, preconditioner=matrix).bend
    # Under P the whole risk bends by `smoothness` at most, which a large batch must still bear.
    scale = bound / max(curvature_bound(most, bend, mean_square_norm), smoothness)
    return replace(model, preconditioner=scale * matrix), float(scale * least)


def inverse_moment(table: Table, ridge: float) -> tuple[Array, float]:
    """P before its scaling, (mean h hᵀ + (10⁻³ + `ridge`) I)⁻¹, and the mean of hᵀPh.

    `ridge` is ρ over the loss's smoothness. Without it, P would magnify the penalty's gradient.
    """
    product: Any = table.features.T @ table.features
    total = product if isinstance(product, np.ndarray) else product.toarray()
    moment = total / len(table.targets)
    damped = moment + np.diag(LEAST_VARIANCE + ridge + ROUNDING * moment.diagonal())
    scales = np.sqrt(np.outer(damped.diagonal(), damped.diagonal()))  # columns come in any unit
    inverse = np.linalg.inv(damped / scales) / scales
    return (inverse + inverse.T) / 2, float(np.vdot(inverse, moment))
