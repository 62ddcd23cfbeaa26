"""Following a run on private data, which has no optimum: the agents score themselves."""

import math
import time
from typing import Any

import numpy as np

from peergrad.agents.sample_sources import FEWEST_JUDGED_ROWS, is_useless
from peergrad.base.arrays import Array
from peergrad.graphs.network import Network
from peergrad.learning.scoring.regret import disagreement
from peergrad.monitor.live import StatusBoard
from peergrad.monitor.scorekeeper import Scorekeeper
from peergrad.monitor.statuses import Statuses
from peergrad.results.curves import NODES_WITH_ROWS
from peergrad.results.folder import Metric, RunFolder
from peergrad.results.verdict import never_predicted

SHORTEST_GAP_S = 0.5
GAP_OF_AGE = 0.01  # so that a year takes under 1,500 moments
MEASURES = ("loss", "accuracy", "auc", "recall", "balanced_accuracy")
YARDSTICKS = ("zero_loss", "constant_loss", "constant_accuracy")


def next_moment(seconds: float) -> float:
    """When metrics.csv gets its next rows. They thin out as the run grows older."""
    return seconds + max(SHORTEST_GAP_S, GAP_OF_AGE * seconds)


class OwnScores:
    def __init__(
        self,
        network: Network,
        rounds: int,
        folder: RunFolder,
        keeper: Scorekeeper,
        statuses: Statuses,
    ) -> None:
        self._network, self._folder, self._keeper, self._statuses = (
            network,
            folder,
            keeper,
            statuses,
        )
        self._board = StatusBoard(network, 0, rounds)
        self._due_at = 0.0
        self.size = 0  # of the model, once the agents have agreed on it

    def update(self, final: bool = False) -> dict[str, Any]:
        statuses, whole = self._statuses, self.headline()
        seconds = statuses.timing().get("seconds", 0.0)
        if statuses.state.round and (final or seconds >= self._due_at):
            self._due_at, where = next_moment(seconds), (statuses.state.round, seconds, 0, "nodes")
            rows = [Metric(*where, None, metric, value) for metric, value in whole.items()]
            sent = sum(status.progress.traffic.bytes for status in statuses.latest.values())
            rows.append(Metric.of_bytes(statuses.state.round, seconds, 0, sent))
            for metric in MEASURES:
                values = np.where(statuses.alive, self.of(metric), np.nan)  # NaN gives no row
                named = zip(self._network.names[:NODES_WITH_ROWS], values, strict=False)
                rows += [Metric(*where, name, metric, value) for name, value in named]
            self._folder.add_metrics(rows)
        no_excess = np.full(self._network.nodes, np.nan)
        status = self._board.status(
            self._keeper, time.monotonic(), no_excess, {"round": statuses.state.round} | whole
        )
        self._folder.write_json(self._folder.status, status, durable=False)
        return status

    def of(self, score: str) -> Array:
        """Each node's latest."""
        values = np.full(self._network.nodes, np.nan)
        for node, status in self._statuses.latest.items():
            values[node] = status.scores.get(score, np.nan)
        return values

    def headline(self) -> dict[str, float]:
        """Over the living nodes."""
        estimates = self._statuses.estimates(self.size or 1)
        if not (alive := ~np.isnan(estimates[:, 0])).any():
            return {}
        whole = {"disagreement": float(disagreement(estimates))}
        for metric in MEASURES:
            if known := [value for value in self.of(metric)[alive] if math.isfinite(value)]:
                whole[metric] = float(np.mean(known))
        return whole

    def judged(self) -> dict[str, float]:
        """The mean scores of the living nodes that have had enough rows to tell."""
        counted = self._statuses.alive & (self.of("rows") >= FEWEST_JUDGED_ROWS)
        counted &= ~np.isnan(self.of("zero_loss"))
        if not counted.any():
            return {}
        names = (*MEASURES, *YARDSTICKS, "rows")
        judged = {name: _mean(self.of(name)[counted]) for name in names}
        return judged | {"unpredicted": float(np.fmin.reduce(self.of("unpredicted")[counted]))}


def _mean(values: Array) -> float:
    """A node that has seen one class only has no recall."""
    return float(known.mean()) if len(known := values[~np.isnan(values)]) else math.nan


def verdict(
    scores: dict[str, float], clipped: int, classes: list[str], weighted: bool
) -> dict[str, Any]:
    """What a summary must say of its `judged` scores."""
    warnings: list[dict[str, str]] = []
    values: dict[str, Any] = {"warnings": warnings}
    if is_useless(scores):
        values["status"] = "diverged"
        values["reason"] = (
            f"The loss on new rows ended at {scores['loss']:.4g}, over twice the zero model's "
            f"{scores['zero_loss']:.4g}: the step is too long, or the data has changed.\n"
            'Lower algorithm.mu, or set algorithm.step = "auto".'
        )
    elif shortfall := scores and _shortfall(scores, len(classes), weighted):
        text = f"On new rows the nodes do worse than a constant guess: {shortfall}."
        warnings.append({"code": "worse-than-constant", "text": text})
    if not math.isnan(number := scores.get("unpredicted", math.nan)) and 0 <= number < len(classes):
        warnings.append(never_predicted("A node", "new", classes[int(number)], weighted))
    if clipped:
        text = f"Wild values were clipped: {clipped:,}. The agents' logs name the columns."
        warnings.append({"code": "clipped", "text": text})
    return values


def _shortfall(scores: dict[str, float], classes: int, weighted: bool) -> str:
    if weighted:  # accuracy is given up on purpose
        score = scores["balanced_accuracy"]
        return f"a balanced accuracy of {score:.4f} against {1 / classes:.4f}" * (
            score < 1 / classes
        )
    constant = scores["constant_accuracy"]
    if classes == 2:  # the other class may have become the commoner one
        constant = max(constant, 1 - constant)
    if scores["accuracy"] < constant - 1e-9:
        return f"an accuracy of {scores['accuracy']:.4f} against {constant:.4f}"
    if scores["loss"] > scores["constant_loss"]:
        return f"a loss of {scores['loss']:.4g} against {scores['constant_loss']:.4g}"
    return ""
