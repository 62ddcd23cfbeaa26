"""The poster's radius for the multipliers: max(L / (√|E| σ_min), D N ℓ + 1).

ℓ bounds the gradient of one node's loss on the ball that the estimates stay in, and L = √N ℓ
that of all nodes side by side. Generated data is unbounded: there, ℓ holds for a sample of it.
"""

import math

import numpy as np

from peergrad.coordinator import spectrum
from peergrad.coordinator.network import Network
from peergrad.learning.arrays import Array
from peergrad.learning.errors import InputError
from peergrad.learning.model import Model
from peergrad.learning.sources import Feed, Source, Table

DRAWN_SAMPLES = 4096
DRAWN_NUMBERS = 4_000_000

#: The largest length of the slope, for the losses that have one.
_SLOPE_BOUNDS = {"logistic": 1.0, "hinge": 1.0, "softmax": math.sqrt(2)}


def poster_radius(network: Network, gradient_bound: float) -> float:
    if network.edges == 0:
        return 1.0
    # The second term is always the larger, so no eigenvalue is needed: a connected graph has
    # σ_min² ≥ 1/(N D) and |E| ≥ N/2, which puts the first at most at ℓ √(2 N D) ≤ ℓ N D.
    return spectrum.diameter(network) * network.nodes * gradient_bound + 1


def gradient_bound(model: Model, source: Source, radius: float | None, seed: int) -> float:
    """ℓ = max over samples of ‖H‖ · (the slope's bound), plus ρ · radius."""
    slope: float | Array | None = _SLOPE_BOUNDS.get(str(model.loss_name))
    if radius is None and (slope is None or model.rho > 0):
        raise InputError(
            'algorithm.dual_radius = "poster" needs algorithm.radius too: this loss has a '
            "bounded gradient only inside a ball."
        )
    norms, targets = _norms_and_targets(source, seed)
    if slope is None:
        # Its value at a score of zero, and what curvature can add on the way to the ball's edge.
        scores = np.zeros((*targets.shape, model.classes) if model.classes else targets.shape)
        at_zero = model.loss.slope(scores, targets).reshape(len(targets), -1)
        slope = np.linalg.norm(at_zero, axis=1) + model.loss.smoothness * norms * (radius or 0.0)
    return float(np.max(norms * slope)) + model.rho * (radius or 0.0)


def _norms_and_targets(source: Source, seed: int) -> tuple[Array, Array]:
    if isinstance(source, Table):
        rows = source.features
        if isinstance(rows, np.ndarray):
            return np.sqrt(np.vecdot(rows, rows)), source.targets[:, None]
        return np.sqrt(np.asarray(rows.power(2) @ np.ones(source.dim))), source.targets[:, None]
    count = min(DRAWN_SAMPLES, max(1, DRAWN_NUMBERS // (source.dim * source.rows_per_sample)))
    features, targets = Feed(source, seed, 0, 0).take(0, count)
    return np.linalg.norm(features, axis=(1, 2)), targets
