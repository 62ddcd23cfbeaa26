"""The Huber loss, as a loss of your own. huber.toml runs it."""

import numpy as np

from peergrad.api import Array, Loss

KNEE = 1.0  # in the label's units


class Huber(Loss):
    """Squared for small errors and linear for large ones, so that outliers pull less."""

    task = "regression"
    smoothness = 1.0

    def value(self, scores: Array, targets: Array) -> Array:
        error = np.abs(scores - targets)
        return np.where(error <= KNEE, 0.5 * error**2, KNEE * (error - 0.5 * KNEE))

    def slope(self, scores: Array, targets: Array) -> Array:
        return np.clip(scores - targets, -KNEE, KNEE)
