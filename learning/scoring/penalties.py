"""What a solver for smooth risks needs, to honour an ℓ₁ penalty and a ball as well."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from peergrad.base.arrays import Array
from peergrad.learning.model import LinearModel

SMALLEST_MULTIPLIER = 1e-12  # a ball that needs less costs no risk that a float can show


@dataclass(frozen=True)
class RoundedPenalty:
    """A model's penalty, with the kink of each |w| a parabola within `width` of its centre."""

    model: LinearModel
    width: float

    def slope(self, w: Array) -> Array:
        model, offset = self.model, self.model.off_centre(w)
        if not model.l1:
            return model.rho * offset
        return model.rho * offset + model.l1 * np.clip(offset / self.width, -1.0, 1.0)

    def kink_bend(self, w: Array) -> Array:
        """What the parabolas add to the Hessian's diagonal."""
        return self._on_kink(w) * (self.model.l1 / self.width if self.model.l1 else 0.0)

    def settled(self, w: Array) -> Array:
        """With the weights that are on a kink exactly there."""
        return np.where(self._on_kink(w), self.model.centre, w)

    def _on_kink(self, w: Array) -> Array:
        penalised = self.model.off_centre(self.model.centre + 1.0) != 0
        inside = np.abs(self.model.off_centre(w)) < self.width
        return np.asarray(penalised & inside & (self.model.l1 > 0))


def within_ball(model: LinearModel, solve: Callable[[LinearModel], Array]) -> Array:
    """The optimum in the model's ball, given a solver for models that have none.

    On the ball's edge it is the free optimum under a larger ρ, and its length falls as ρ grows.
    """
    from scipy.optimize import brentq

    radius = model.radius or np.inf

    def under(multiplier: float) -> Array:
        return solve(replace(model, rho=model.rho + multiplier, radius=None))

    def spare(log_multiplier: float) -> float:
        length = float(np.linalg.norm(model.off_centre(under(np.exp(log_multiplier)))))
        return (radius - length) / (radius + length)

    if np.linalg.norm(model.off_centre(free := under(0.0))) <= radius:
        return free
    low = high = 0.0
    while spare(high) < 0:
        low, high = high, high + 4
    while spare(low) > 0:
        if low < np.log(SMALLEST_MULTIPLIER):
            return under(np.exp(low))
        low, high = low - 4, low
    return model.prox(under(np.exp(brentq(spare, low, high, xtol=1e-11))), 0.0)


def by_signs(
    l1: float, size: int, risk: Callable[[Array], float], gradient: Callable[[Array], Array]
) -> Array:
    """For a few weights: with w = u − v and u, v ≥ 0, the ℓ₁ term is linear.

    `risk` includes that term, and `gradient` does not.
    """
    from scipy.optimize import Bounds, minimize

    def split(parts: Array) -> tuple[float, Array]:
        w = parts[:size] - parts[size:]
        slope = gradient(w)
        return risk(w) + l1 * (parts.sum() - np.abs(w).sum()), l1 + np.append(slope, -slope)

    options = {"ftol": 0.0, "gtol": 1e-12}
    bounds = Bounds(0.0, np.inf)
    parts = minimize(split, np.zeros(2 * size), jac=True, bounds=bounds, options=options).x  # type: ignore[call-overload]
    return np.asarray(parts[:size] - parts[size:])
