"""The matrix P by which every node multiplies its gradient on a table.

SGD barely moves along the directions in which the rows vary little, and correlated features have
many. P evens them out. It is the same on every node, so the risk and its optimum don't change.
"""

from typing import Any

import numpy as np

from peergrad.base.arrays import Array
from peergrad.learning.samples import Table

MAX_FEATURES = 256  # a step costs their square
LEAST_VARIANCE = 1e-3  # a direction with less is not evened out
ROUNDING = 1e-10  # of a column's mean square, which keeps huge collinear columns apart


def preconditioner(table: Table, ridge: float) -> tuple[Array, float]:
    """P = (mean h hᵀ + (10⁻³ + `ridge`) I)⁻¹, and the mean of hᵀPh.

    `ridge` is ρ over the loss's smoothness. Without it, P would magnify the penalty's gradient.
    """
    product: Any = table.features.T @ table.features
    total = product if isinstance(product, np.ndarray) else product.toarray()
    moment = total / len(table.targets)
    damped = moment + np.diag(LEAST_VARIANCE + ridge + ROUNDING * moment.diagonal())
    scales = np.sqrt(np.outer(damped.diagonal(), damped.diagonal()))  # columns come in any unit
    inverse = np.linalg.inv(damped / scales) / scales
    return (inverse + inverse.T) / 2, float(np.vdot(inverse, moment))
