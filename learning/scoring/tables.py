"""The risk of a table: the mean loss over its rows."""

from functools import cached_property

import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.learning.losses import Hinge
from peergrad.learning.model import LinearModel
from peergrad.learning.randomness import Purpose, generator
from peergrad.learning.samples import Partition, Table
from peergrad.learning.scoring.risk import UNEQUAL_DATA, Curvature, Objective
from peergrad.learning.scoring.rows import (
    ALWAYS_DENSE_SIZE,
    RowRisk,
    is_quadratic,
    rounded_bend,
    rounded_slope,
    rounding_widths,
)

QUICK_ROWS = 4096
MAX_HESSIAN_WORK = 1e11


class TableObjective(Objective):
    model: LinearModel

    def __init__(
        self,
        model: LinearModel,
        partition: Partition,
        table: Table,
        mix: Array | None,
        optimum: Array | None,
    ) -> None:
        super().__init__(model, partition)
        self._table = table
        weights = np.full(len(table.targets), 1 / len(table.targets))
        if mix is not None and partition.shards is not None:
            weights[:] = 0.0
            for shard, part in zip(partition.shards, mix, strict=True):
                weights[shard] += part / len(shard)
        self._risk = RowRisk(model, table, weights).merged()
        self.optimum = self._risk.minimiser() if optimum is None else optimum
        self.optimum_risk = float(self._risk.value(self.optimum[None])[0])
        self._by_hessian = is_quadratic(model.loss) and model.size <= ALWAYS_DENSE_SIZE
        self._by_hessian &= not model.needs_prox
        self.quick_is_exact = self._by_hessian or len(self._risk.weights) <= QUICK_ROWS

    def _excess(self, estimates: Array) -> Array:
        if self._by_hessian:
            errors = estimates - self.optimum
            return np.asarray(0.5 * np.vecdot(errors, errors @ self._hessian))
        return self._risk.value(estimates) - self.optimum_risk

    def _quick_excess(self, estimates: Array) -> Array:
        """The height of a sample's risk above its own tangent at the optimum.

        Over all rows that tangent is flat, so this is unbiased. No row's height is negative,
        so the relative error stays the same however small the excess is.
        """
        if self.quick_is_exact:
            return self._excess(estimates)
        sample, level, tangent = self._sample
        return sample.value(estimates) - level - (estimates - self.optimum) @ tangent

    @cached_property
    def _hessian(self) -> Array:
        return self._risk.hessian(self._risk.scores(self.optimum))

    @cached_property
    def _sample(self) -> tuple[RowRisk, float, Array]:
        """Rows drawn by importance, with the level and tilt of their risk at the optimum."""
        risk, model = self._risk, self.model
        scores = risk.scores(self.optimum)
        rng = generator(self.partition.seed, 0, Purpose.SCORING)
        rows, chances = _draw(rng, self._importance(scores), QUICK_ROWS)
        sample = RowRisk(model, risk.table.subset(rows), risk.weights[rows] / chances)
        # On a kink, only the rounded slope is the subgradient that makes the tangent flat.
        width = rounding_widths(model.loss)[-1]
        slopes = rounded_slope(model.loss, scores, risk.table.targets, width)
        level = float(sample.value(self.optimum[None])[0])
        return sample, level, sample.pull(slopes[rows]) - risk.pull(slopes)

    def _importance(self, scores: Array) -> Array:
        """Equal parts of each row's weight, its reach, and its curvature at the optimum."""
        risk, loss = self._risk, self.model.loss
        features, targets = risk.table.features, risk.table.targets
        if isinstance(features, np.ndarray):
            reach = risk.weights * np.vecdot(features, features)
        else:
            reach = risk.weights * features.multiply(features).sum(axis=1)
        if self.model.classes:
            bends = [np.abs(loss.slope(scores, targets)).sum(axis=-1)]
        else:
            bends = [rounded_bend(loss, scores, targets, w) for w in rounding_widths(loss)[:5]]
        parts = [risk.weights, reach, *(reach * bend for bend in bends)]
        return np.asarray(sum(part / part.sum() for part in parts if part.any()))

    def _curvature(self) -> Curvature | str:
        risk, model = self._risk, self.model
        if model.preconditioner is not None:
            return "the theory is for plain gradients, and algorithm.precondition is on"
        scores, targets = risk.scores(self.optimum), risk.table.targets
        if type(model.loss) is Hinge or self._has_kinks(scores):
            name = "the hinge loss" if type(model.loss) is Hinge else "this loss"
            return f"{name} has no Hessian on a file"
        if len(scores) * model.size**2 > MAX_HESSIAN_WORK:
            return f"the Hessian of {model.size:,} weights on {len(scores):,} rows takes too long"
        if not model.rho and model.loss.task != "regression" and self.optimum_risk < 1e-9:
            return "the classes are separable and rho is 0, so the risk has no minimum"
        slopes = model.loss.slope(scores, targets).reshape(len(scores), -1)
        mean = risk.pull(slopes)
        covariance = risk.second_moment(lambda c: slopes * slopes[:, [c]]) - np.outer(mean, mean)
        if self._shards_differ(covariance):
            return UNEQUAL_DATA
        return Curvature.of(self._hessian, covariance, self.partition)

    def _has_kinks(self, scores: Array) -> bool:
        """A row on a kink bends ten times as much over a tenth of the width."""
        if self.model.classes:
            return False
        loss, targets = self.model.loss, self._risk.table.targets
        near, far = (rounded_bend(loss, scores, targets, width).max() for width in (1e-5, 1e-4))
        return bool(near > 5 * far)

    def _shards_differ(self, covariance: Array) -> bool:
        """Whether the shards' gradients at the optimum differ far more than an iid split's."""
        shards, table, model = self.partition.shards, self._table, self.model
        if shards is None or len(shards) == 1:
            return False
        if np.ptp(self.partition.shares):
            return True
        scores = model.table_scores(self.optimum[None], table.features)[0]
        slopes = model.loss.slope(scores, table.targets)
        means = np.array([np.asarray(slopes[s].T @ table.features[s]) / len(s) for s in shards])
        spread = len(shards[0]) * means.var(axis=0, ddof=1).sum()
        deviation = np.linalg.norm(covariance) * np.sqrt(2 / (len(shards) - 1))
        return bool(spread > np.trace(covariance) + 8 * deviation + 1e-20)


def _draw(rng: np.random.Generator, importance: Array, count: int) -> tuple[Ints, Array]:
    """About `count` distinct rows by systematic sampling, and the chance that each one had."""
    chances = importance * (count / importance.sum())
    for _ in range(4):  # Rows that are certain leave their surplus to the others.
        chances = np.minimum(chances * (count / chances.sum()), 1.0)
    order = np.argsort(chances)
    passed = np.floor(np.cumsum(chances[order]) + rng.random())
    rows = order[np.diff(passed, prepend=0.0) > 0]
    return rows, chances[rows]
