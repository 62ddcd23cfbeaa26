"""A model that a user writes in NumPy, and what fits it to the engines."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from peergrad.base.arrays import Array, Mask, Matrix
from peergrad.base.errors import InputError
from peergrad.base.records import record
from peergrad.learning.losses import Loss, row_weights, unweighted
from peergrad.learning.neural import OneAtATime

ROWS_AT_ONCE = 1024


class UserModel(ABC):
    """Subclass this, as `peergrad.api.Model`, to bring your own.

    `w` is one flat vector, `features` is (rows, inputs) and `targets` is (rows,). Keep no state
    between calls and change no argument: one object serves many nodes. `model.rho`, `model.l1`
    and class weights are added for you.
    """

    def __init__(self, inputs: int, outputs: int, loss: Loss) -> None:
        #: The numbers in a row. There is no column of ones.
        self.inputs = inputs
        #: The scores of a row: one for each class under a multiclass loss, and otherwise 1.
        self.outputs = outputs
        #: The scenario's loss, with `value` and `slope` for each row's scores.
        self.loss = loss

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> Array:
        """The weights to start from. Draw from `rng` alone, so that all nodes start alike."""

    @abstractmethod
    def scores(self, w: Array, features: Array) -> Array:
        """Its predictions: (rows, outputs) logits, or (rows,) logits or numbers for one output."""

    def value(self, w: Array, features: Array, targets: Array) -> float:
        """The mean loss of the rows."""
        return float(self.loss.value(self.scores(w, features), targets).mean())

    @abstractmethod
    def gradient(self, w: Array, features: Array, targets: Array) -> Array:
        """The gradient of `value` with respect to `w`."""


@record("PluginModel")
class PluginModel(OneAtATime):
    @cached_property
    def own(self) -> UserModel:
        kind = self.code.load(UserModel)  # type: ignore[type-abstract]
        return kind(self.inputs, self.outputs, unweighted(self.loss))

    @cached_property
    def size(self) -> int:
        return len(self.initial(np.random.default_rng(0)))

    def initial(self, rng: np.random.Generator) -> Array:
        return np.asarray(self.own.initial(rng), self.dtype)

    def _scores(self, w: Array, inputs: Array) -> Array:
        return self.own.scores(w, inputs)

    def _gradient(self, w: Array, inputs: Array, targets: Array, weights: Array) -> Array:
        total = np.zeros_like(w)
        for rows, weight in self._alike(targets, weights):
            gradient = self.own.gradient(w, inputs[rows], targets[rows])
            if np.shape(gradient) != w.shape:  # a number would broadcast, and learn nonsense
                raise InputError(
                    f"{self.code.title} gives a gradient of shape {np.shape(gradient)}, for "
                    f"weights of shape {w.shape}."
                )
            total += weight * gradient
        return total

    def summed_loss(self, w: Array, features: Matrix, scores: Array, targets: Array) -> float:
        total = 0.0
        for start in range(0, len(targets), ROWS_AT_ONCE):
            piece = slice(start, start + ROWS_AT_ONCE)
            inputs, own = self._inputs(features[piece]), targets[piece]
            for rows, weight in self._alike(own, np.ones(len(own))):
                total += weight * float(self.own.value(w, inputs[rows], own[rows]))
        return total

    def _alike(self, targets: Array, weights: Array) -> Iterator[tuple[Mask, float]]:
        """The user's code gives means, so it takes rows of one weight at a time; with their sum."""
        weights = weights * row_weights(self.loss, targets)
        for weight in np.unique(weights[weights != 0]):
            yield (rows := weights == weight), float(weight * rows.sum())
