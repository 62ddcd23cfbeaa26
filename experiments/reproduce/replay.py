"""What a run folder does not keep: a first trial, played again one round at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from peergrad.coordinator.network import Network
from peergrad.experiments.engines.batch import Batch
from peergrad.learning.arrays import Array, Ints
from peergrad.learning.model import Samples
from peergrad.learning.projections import onto_l1_ball
from peergrad.learning.scoring.baselines import Consumed
from peergrad.learning.scoring.hindsight import Hindsight
from peergrad.learning.scoring.objective import objective_of
from peergrad.monitor.trial import Trial


@dataclass(frozen=True)
class Watched:
    """Some nodes, with a row for each round."""

    nodes: Ints
    local_regret: Array
    first_weight: Array  # of the estimate that the node played


@dataclass(frozen=True)
class Bounds:
    """Both sides of the poster's two inequalities, at the last round."""

    lemma: float  # the uncoordinated regret, plus the slack Σ_t λ'C x_t
    lemma_bound: float
    theorem_bound: float  # on the global regret


class Replay:
    def __init__(self, trial: Trial) -> None:
        self._trial = replace(trial, regret="off")
        model, deal, rounds = trial.recipe.model, trial.deal, trial.recipe.rounds
        everything = Consumed.everything(deal.nodes, rounds)
        self.best = Hindsight(model, deal, everything, rounds, objective_of(model, deal)).minimiser

    def _plays(self) -> Iterator[tuple[Array, Samples]]:
        """What the nodes held before each round, and the samples that they then met."""
        batch, stream = Batch([self._trial]), self._trial.deal.stream()
        for step in range(self._trial.recipe.rounds):
            yield batch.estimates[0], stream.step(step)
            batch.step()

    def watch(self, nodes: Ints) -> Watched:
        model, shares = self._trial.recipe.model, self._trial.shares
        regrets, weights = [], []
        for x, samples in self._plays():
            losses = model.value(np.vstack([x[nodes], self.best])[:, None], samples) @ shares
            regrets.append((losses[:-1] - losses[-1]) / len(shares))
            weights.append(x[nodes, 0])
        return Watched(nodes, np.cumsum(regrets, axis=0), np.array(weights))

    def bounds(self) -> Bounds:
        """For the printed variant, with `dual_radius = "poster"` and a constant step ε.

        The poster's √T/2 is 1/(2ε) on the distances and εT/2 on the gradients, at its ε = 1/√T.
        L_x and L_λ are the longest gradients of the Lagrangian that the run met, which is all that
        the proof asks of them. The Lemma's λ is the one that is hardest on it.
        """
        trial, recipe = self._trial, self._trial.recipe
        model, shares, epsilon = recipe.model, trial.shares, recipe.step(1)
        dual_radius = float(recipe.options["dual_radius"] or 0)
        incidence = _incidence(trial.network)
        multipliers = slack = np.zeros((trial.network.edges, model.size))
        regret = primal = dual = 0.0
        for x, samples in self._plays():
            regret += float(shares @ (model.value(x, samples) - model.value(self.best, samples)))
            descent = shares[:, None] * model.gradient(x, samples) + incidence.T @ multipliers
            gaps = np.asarray(incidence @ x)
            primal, dual = max(primal, _square(descent)), max(dual, _square(gaps))
            multipliers = onto_l1_ball(multipliers + epsilon * gaps, dual_radius)
            slack = slack + gaps
        hardest = onto_l1_ball(epsilon * slack, dual_radius)
        common = _square(trial.initial - self.best) + epsilon**2 * recipe.rounds * (primal + dual)
        return Bounds(
            lemma=float(regret + np.vdot(hardest, slack)),
            lemma_bound=(common + _square(hardest)) / (2 * epsilon),
            theorem_bound=(common + trial.network.edges * dual_radius**2) / (2 * epsilon),
        )


def _incidence(network: Network) -> "csr_array[np.float64]":
    """C: a row for each edge (i, j) with i < j, so that C x holds the x_i − x_j."""
    once = network.owners < network.neighbours
    ends = np.concatenate([network.owners[once], network.neighbours[once]])
    edges, signs = np.tile(np.arange(network.edges), 2), np.repeat([1.0, -1.0], network.edges)
    return csr_array((signs, (edges, ends)), shape=(network.edges, network.nodes))


def _square(values: Array) -> float:
    return float(np.vdot(values, values))
