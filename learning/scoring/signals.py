"""The risk of `linear-signal`: a closed form for squared losses, and quadrature for a user's."""

import numpy as np

from peergrad.learning.arrays import Array
from peergrad.learning.model import Model
from peergrad.learning.scoring.gaussians import normal_grid
from peergrad.learning.scoring.risk import Curvature, Objective
from peergrad.learning.scoring.rows import RowRisk
from peergrad.learning.sources import LinearSignal, Table
from peergrad.learning.streams import Deal


class SquaredSignalObjective(Objective):
    """J(w) = c/2 [(w − x)' E[H'H] (w − x) + rows · σ²] + ρ/2 ‖w‖², with x = 1."""

    def __init__(self, model: Model, deal: Deal, source: LinearSignal) -> None:
        super().__init__(model, deal)
        self._source, scale = source, model.loss.smoothness
        if source.regressors == "poster":
            self._moment: Array | None = source.second_moment
            ridge = model.rho * np.eye(source.dim)
            pulled_in = np.linalg.lstsq(scale * self._moment + ridge, ridge.sum(axis=1))[0]
        else:
            self._moment = None  # the identity, which may be too large to hold
            pulled_in = np.full(source.dim, model.rho / (scale + model.rho))
        self.optimum = 1.0 - pulled_in
        noise = scale / 2 * source.rows_per_sample * source.noise_variance
        self.optimum_risk = float(self._misfit(pulled_in) + noise + model.penalty(self.optimum))

    def _misfit(self, errors: Array) -> Array:
        images = errors if self._moment is None else errors @ self._moment
        return np.asarray(self.model.loss.smoothness / 2 * np.vecdot(errors, images))

    def _excess(self, estimates: Array) -> Array:
        errors = estimates - self.optimum
        return self._misfit(errors) + self.model.penalty(errors)

    def _curvature(self) -> Curvature:
        source, scale = self._source, self.model.loss.smoothness
        moment, identity = source.second_moment, np.eye(source.dim)
        covariance = source.noise_variance * moment
        if source.regressors == "gaussian":  # a random H turns the ridge's bias into noise
            bias = self.optimum - 1.0
            covariance += (bias @ bias * identity + np.outer(bias, bias)) / source.rows_per_sample
        hessian = scale * moment + self.model.rho * identity
        return Curvature.of(hessian, scale**2 * covariance, self.deal)


class SignalObjective(Objective):
    """Any other regression loss."""

    def __init__(
        self, model: Model, deal: Deal, source: LinearSignal, optimum: Array | None
    ) -> None:
        super().__init__(model, deal)
        self._source = source
        self._fixed = _fixed_rows(model, source) if source.regressors == "poster" else None
        self.optimum = self._solve() if optimum is None else optimum
        self.optimum_risk = self._risk(self.optimum)

    def _solve(self) -> Array:
        if self._fixed:
            return self._fixed.minimiser(np.ones(self._source.dim))
        from scipy.optimize import minimize_scalar

        signal = np.ones(self._source.dim)  # By symmetry, the optimum is a multiple of it.
        best = minimize_scalar(lambda scale: self._risk(scale * signal), bracket=(0.0, 1.0))
        return float(best.x) * signal

    def _risk(self, w: Array) -> float:
        if self._fixed:
            return float(self._fixed.value(w[None])[0])
        # A row's residual and its score are jointly normal. Most kinks lie along the residual.
        rows, error = self._source.rows_per_sample, 1.0 - w
        spread = np.sqrt(error @ error / rows + self._source.noise_variance)
        shared = error @ w / rows / spread if spread else 0.0
        own = np.sqrt(np.maximum(w @ w / rows - shared**2, 0.0))
        (fine, fine_weights), (coarse, coarse_weights) = normal_grid(0.02), normal_grid(0.5)
        scores = shared * fine[:, None] + own * coarse
        losses = self.model.loss.value(scores, scores + spread * fine[:, None])
        return float(rows * fine_weights @ losses @ coarse_weights + self.model.penalty(w))

    def _excess(self, estimates: Array) -> Array:
        return np.array([self._risk(w) - self.optimum_risk for w in estimates])

    def _curvature(self) -> str:
        return "on linear-signal, the gradient noise is known for the squared losses only"


def _fixed_rows(model: Model, source: LinearSignal) -> RowRisk:
    """Each of the poster's rows, with each value of the noise."""
    points, weights = normal_grid(0.02)
    features = source.poster_matrix.repeat(len(points), axis=0)
    noise = np.sqrt(source.noise_variance) * np.tile(points, source.rows_per_sample)
    table = Table(features, features.sum(axis=1) + noise)
    return RowRisk(model, table, np.tile(weights, source.rows_per_sample))
