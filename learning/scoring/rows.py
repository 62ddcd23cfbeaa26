"""The risk of weighted rows, and its minimiser by Newton's method, with kinks rounded off."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from peergrad.base.arrays import Array, Matrix
from peergrad.learning.losses import (
    BlockSquared,
    Hinge,
    Logistic,
    Loss,
    Softmax,
    Squared,
    unweighted,
)
from peergrad.learning.model import LinearModel
from peergrad.learning.samples import Table
from peergrad.learning.scoring.penalties import RoundedPenalty, within_ball
from peergrad.learning.scoring.risk import chunks

DIFFERENCE_STEP = 1e-5
TOLERANCE = 1e-14  # of the gain that Newton's step promises, relative to the risk at the start
MAX_NEWTON_STEPS = 100
MAX_CONJUGATE_STEPS = 250
MAX_LINE_STEPS = 50
MAX_DUAL_STEPS = 3000
L1_WIDTHS = 11  # each a tenth of the last
ALWAYS_DENSE_SIZE = 256
MAX_DENSE_HINGE_SIZE = 1000
MAX_INVERTED_FEATURES = 1024
SMALL_RHO = 0.05  # of a typical feature's square
MAX_DENSE_WORK = 1e9


def is_quadratic(loss: Loss) -> bool:
    return type(loss) in (Squared, BlockSquared)  # a user's subclass may be anything


def rounding_widths(loss: Loss) -> list[float]:
    """The widths through which a solver closes in on the loss itself; 0 is no rounding."""
    if is_quadratic(loss) or type(unweighted(loss)) is Logistic or loss.task == "multiclass":
        return [0.0]
    # A user's loss is rounded by differences, which lose their digits at smaller widths.
    return [10.0**-power for power in range(11 if type(loss) is Hinge else 8)]


def rounded_slope(loss: Loss, scores: Array, targets: Array, width: float) -> Array:
    """The mean slope within `width` of each score."""
    if not width:
        return loss.slope(scores, targets)
    if type(loss) is Hinge:
        return -targets * np.clip(0.5 + (1.0 - targets * scores) / (2 * width), 0.0, 1.0)
    above, below = scores + width, scores - width
    mean = (loss.value(above, targets) - loss.value(below, targets)) / (2 * width)
    # Convexity puts it between the slopes at the two ends, which removes most rounding error.
    ends = loss.slope(below, targets), loss.slope(above, targets)
    return np.clip(mean, np.minimum(*ends), np.maximum(*ends))


def rounded_bend(loss: Loss, scores: Array, targets: Array, width: float = 0.0) -> Array:
    """The derivative of `rounded_slope`, for a loss of one score."""
    if is_quadratic(loss):
        return np.full(scores.shape, loss.smoothness)
    if type(loss) is Logistic:
        odds = np.exp(-np.abs(scores))
        return odds / (1.0 + odds) ** 2
    width = width or DIFFERENCE_STEP
    rise = loss.slope(scores + width, targets) - loss.slope(scores - width, targets)
    return np.maximum(rise, 0.0) / (2 * width)


def class_bend(loss: Loss, scores: Array, targets: Array) -> Callable[[Array], Array]:
    """For a multiclass loss: how its slopes change along a direction of the scores."""
    if type(loss) is Softmax:
        chances = np.exp(scores - scores.max(axis=-1, keepdims=True))
        chances /= chances.sum(axis=-1, keepdims=True)
        return lambda direction: chances * (direction - np.vecdot(chances, direction)[:, None])

    def by_differences(direction: Array) -> Array:
        step = DIFFERENCE_STEP / (float(np.abs(direction).max()) or 1.0)
        ahead, behind = scores + step * direction, scores - step * direction
        return (loss.slope(ahead, targets) - loss.slope(behind, targets)) / (2 * step)

    return by_differences


@dataclass(frozen=True)
class RowRisk:
    """J(w) = Σ_r weight_r · loss(h_r·w, y_r) + the model's penalty"""

    model: LinearModel
    table: Table
    weights: Array

    def merged(self) -> "RowRisk":
        """The same risk with each distinct row once, where that saves enough to pay for a copy."""
        features, targets = self.table.features, self.table.targets
        # Two random projections tell rows apart, far faster than a comparison of whole rows.
        keys = np.asarray(features @ np.random.default_rng(0).standard_normal((self.table.dim, 2)))
        order = np.lexsort((keys[:, 0], targets))
        ordered = np.column_stack([keys, targets])[order]
        starts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)])
        weights = np.add.reduceat(self.weights[order], starts)
        kept = np.flatnonzero(weights)
        if len(kept) > len(targets) / 2:
            return self
        return RowRisk(self.model, self.table.subset(order[starts[kept]]), weights[kept])

    def value(self, estimates: Array) -> Array:
        """J at each of K estimates."""
        model, table = self.model, self.table
        total = model.penalty(estimates)
        for rows in chunks(len(self.weights), len(estimates) * max(model.classes, 1)):
            scores = model.table_scores(estimates, table.features[rows])
            total += model.loss.value(scores, table.targets[rows]) @ self.weights[rows]
        return total

    def scores(self, w: Array) -> Array:
        return np.asarray(self.model.table_scores(w[None], self.table.features)[0])

    def pull(self, slopes: Array) -> Array:
        """Σ_r weight_r · slope_r · h_r"""
        return np.asarray((slopes.T * self.weights) @ self.table.features).ravel()

    def second_moment(self, along: Callable[[int], Array]) -> Array:
        """Σ_r weight_r · D_r ⊗ h_r h_r', where `along(c)` is column c of every row's D_r."""
        count, dim = max(self.model.classes, 1), self.table.dim
        moment = np.empty((count, dim, count, dim))
        for first in range(count):
            factors = along(first).reshape(-1, count)
            for second in range(first + 1):
                block = _gram(self.table.features, self.weights * factors[:, second])
                moment[first, :, second] = moment[second, :, first] = block
        return moment.reshape(count * dim, -1)

    def hessian(self, scores: Array, width: float = 0.0) -> Array:
        model, targets = self.model, self.table.targets
        if model.classes:
            change, axes = class_bend(model.loss, scores, targets), np.eye(model.classes)
            moment = self.second_moment(lambda c: change(np.broadcast_to(axes[c], scores.shape)))
        else:
            moment = self.second_moment(lambda _: rounded_bend(model.loss, scores, targets, width))
        return moment + model.rho * np.eye(model.size)

    def minimiser(self, start: Array | None = None, tolerance: float = TOLERANCE) -> Array:
        """A loss with kinks is rounded off, less and less, each solve starting from the last.

        Where the risk has no minimum, as on separable data with ρ = 0, this is a point whose
        risk is within the tolerance of the infimum.
        """
        model = self.model
        if model.radius:
            return within_ball(
                model, lambda free: replace(self, model=free).minimiser(start, tolerance)
            )
        if type(model.loss) is Hinge and model.rho and not model.l1 and self._is_wide:
            return self._hinge_dual()
        w = model.centre if start is None else start
        level = abs(float(self.value(w[None])[0])) or 1.0
        widths, scale = rounding_widths(model.loss), 0.0
        if model.l1:
            widths += widths[-1:] * (L1_WIDTHS - len(widths))
            scale = (level / (self.table.mean_square_norm or 1.0)) ** 0.5  # of a typical weight
        path: list[Array] = []
        for stage, width in enumerate(widths):
            penalty = RoundedPenalty(model, scale * 10.0**-stage)
            if len(path) > 1:  # Once the same rows stay on the kinks, the path is a line.
                w = w + (w - path[-2]) / 10
            w = self._newton(w, width, penalty, tolerance * level)
            path.append(w)
        if model.l1 and not widths[0]:
            return penalty.settled(w)
        path.append(penalty.settled(path.pop()))
        return w if len(path) == 1 else path[int(self.value(np.array(path)).argmin())]

    @property
    def _is_wide(self) -> bool:
        """Whether a dense Hessian would cost too much."""
        size = self.model.size
        if type(self.model.loss) is Hinge:  # only the few rows on its kink enter the Hessian
            return size > MAX_DENSE_HINGE_SIZE
        return size > ALWAYS_DENSE_SIZE and (len(self.weights) + size) * size**2 > MAX_DENSE_WORK

    def _hinge_dual(self) -> Array:
        """Conjugate gradients stall on a sharp kink; the dual is a smooth problem in a box."""
        from scipy.optimize import Bounds, minimize

        targets, rho, count = self.table.targets, self.model.rho, len(self.weights)

        def negative_dual(support: Array) -> tuple[float, Array]:
            w = self.pull(support * targets) / rho
            value = self.model.penalty(w) - support @ self.weights
            return count * float(value), count * self.weights * (targets * self.scores(w) - 1)

        support = minimize(
            negative_dual,
            np.ones(count),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0.0, 1.0),
            options={"ftol": 0.0, "gtol": 1e-10, "maxiter": MAX_DUAL_STEPS},
        ).x
        w = self.pull(support * targets) / rho
        # The last digits: put the rows that belong on the kink exactly there.
        rows = np.flatnonzero((support > 0) & (support < 1))
        kink = RowRisk(self.model, self.table.subset(rows), np.ones(len(rows)))
        shift = _conjugate_gradients(
            lambda v: kink.scores(kink.pull(v)) + 1e-12 * v, targets[rows] - kink.scores(w)
        )
        candidates = np.stack([w, w + kink.pull(shift)])
        return np.asarray(candidates[np.nanargmin(self.value(candidates))])

    def _newton(self, w: Array, width: float, penalty: RoundedPenalty, tolerance: float) -> Array:
        model, scores = self.model, self.scores(w)
        for _ in range(MAX_NEWTON_STEPS):
            slopes = rounded_slope(model.loss, scores, self.table.targets, width)
            gradient = self.pull(slopes) + penalty.slope(w)
            if model.rho and gradient @ gradient <= model.rho * tolerance / 100:
                break  # Strong convexity bounds what is left to gain.
            direction = self._direction(scores, width, gradient, penalty.kink_bend(w))
            promise = -float(gradient @ direction)
            if not promise > 0:
                break
            change = self.scores(direction)
            length = self._line_search(w, direction, scores, change, width, penalty, promise)
            w, scores = w + length * direction, scores + length * change
            if length * promise <= tolerance:
                break
        return w

    def _direction(self, scores: Array, width: float, gradient: Array, kinks: Array) -> Array:
        model, size = self.model, self.model.size
        if self._is_wide:
            times = self._hessian_times(scores, width)
            guess = self._rough_inverse(scores, width, kinks)
            return _conjugate_gradients(lambda v: times(v) + kinks * v, -gradient, guess)
        hessian = self.hessian(scores, width)
        hessian[np.diag_indices(size)] += kinks
        hessian[np.diag_indices(size)] *= 1 + 1e-15  # lest rounding make it singular
        if not model.rho:
            hessian[np.diag_indices(size)] += self._damping
        return np.asarray(np.linalg.solve(hessian, -gradient), dtype=np.float64)

    def _rough_inverse(self, scores: Array, width: float, kinks: Array) -> Callable[[Array], Array]:
        """Of the Hessian. Without it, a small ρ or an ℓ₁ penalty's parabolas slow the solve."""
        model, features, targets = self.model, self.table.features, self.table.targets
        narrow = isinstance(features, np.ndarray) and model.features <= MAX_INVERTED_FEATURES
        if model.l1 or not (narrow and 0 < model.rho < SMALL_RHO * self._typical_square):
            return lambda v: v / (1 + kinks / self._typical_square)
        if model.classes:  # one block stands for each class's
            bends = np.abs(model.loss.slope(scores, targets)).mean(axis=-1) / 2
        else:
            bends = rounded_bend(model.loss, scores, targets, width)
        block = _gram(features, self.weights * bends)
        inverse = np.linalg.inv(block + np.diag(model.rho + 1e-10 * block.diagonal()))
        return lambda v: (v.reshape(-1, model.features) @ inverse).ravel()

    def _hessian_times(self, scores: Array, width: float) -> Callable[[Array], Array]:
        model, targets = self.model, self.table.targets
        ridge = model.rho or self._damping
        if model.classes:
            change = class_bend(model.loss, scores, targets)
            return lambda v: self.pull(change(self.scores(v))) + ridge * v
        bends, curved = rounded_bend(model.loss, scores, targets, width), self
        if len(rows := np.flatnonzero(bends)) < len(bends) / 2:
            bends, curved = bends[rows], RowRisk(model, self.table.subset(rows), self.weights[rows])
        return lambda v: curved.pull(bends * curved.scores(v)) + ridge * v

    @property
    def _damping(self) -> float:
        """With ρ = 0 the Hessian may be singular. Damping it leads to the shortest minimiser."""
        return 1e-10 * self._typical_square

    @cached_property
    def _typical_square(self) -> float:
        sample = self.table.features[:: max(1, len(self.weights) // 1000)]
        squares = np.asarray((sample**2).sum(axis=0)) / sample.shape[0]
        return float(np.median(squares[squares > 0])) if squares.any() else 1.0

    def _line_search(
        self,
        w: Array,
        direction: Array,
        scores: Array,
        change: Array,
        width: float,
        penalty: RoundedPenalty,
        promise: float,
    ) -> float:
        """Where the slope along `direction` all but vanishes. At length 0 it is −`promise`."""
        model, weighted = self.model, (change.T * self.weights).T
        low, high, low_slope, high_slope, length = 0.0, np.inf, -promise, np.inf, 1.0
        for attempt in range(MAX_LINE_STEPS):
            slopes = rounded_slope(model.loss, scores + length * change, self.table.targets, width)
            ridge = penalty.slope(w + length * direction) @ direction
            slope = float(np.vdot(weighted, slopes) + ridge)
            if abs(slope) <= 0.2 * promise:
                return length
            if slope < 0:
                low, low_slope = length, slope
            else:
                high, high_slope = length, slope
            if high == np.inf:
                length *= 2
            elif attempt % 2 == 0 and np.isfinite(high_slope):
                length = low + (high - low) * low_slope / (low_slope - high_slope)
            else:
                length = (low * high) ** 0.5 if low else high / 16
        return low


def _gram(features: Matrix, weights: Array) -> Array:
    """Σ_r weight_r · h_r h_r', over the rows that have a weight."""
    rows, dim = np.flatnonzero(weights), features.shape[1]
    gram = np.zeros((dim, dim))
    for chunk in chunks(len(rows), min(dim, ALWAYS_DENSE_SIZE)):
        part, own = features[rows[chunk]], weights[rows[chunk], None]
        if not isinstance(part, np.ndarray):
            scaled = part.copy()
            scaled.data = part.data * own.repeat(np.diff(part.indptr))
            gram += (part.T @ scaled).toarray()
        elif own.min() > 0:
            part = part * np.sqrt(own)  # NumPy halves the work for a matrix times itself
            gram += part.T @ part
        else:
            gram += part.T @ (part * own)
    return gram


def _conjugate_gradients(
    times: Callable[[Array], Array], target: Array, guess: Callable[[Array], Array] = lambda v: v
) -> Array:
    """Solve A x = target to three digits, given a `guess` at A⁻¹.

    SciPy's would cost a generated run its import.
    """
    solution, residual, direction = np.zeros_like(target), target, guess(target)
    square = first_square = target @ direction
    for _ in range(MAX_CONJUGATE_STEPS):
        if square <= 1e-6 * first_square:
            break
        product = times(direction)
        length = square / (direction @ product)
        solution, residual = solution + length * direction, residual - length * product
        guessed, last_square = guess(residual), square
        square = residual @ guessed
        direction = guessed + square / last_square * direction
    return solution
