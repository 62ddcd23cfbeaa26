"""The final score of a trial, the same for every engine."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from peergrad.base.arrays import Array, Mask
from peergrad.graphs import spectrum
from peergrad.graphs.network import Network
from peergrad.learning.model import LinearModel, Model
from peergrad.learning.samples import Table
from peergrad.learning.scoring.baselines import Consumed, Replay, replay_async
from peergrad.learning.scoring.measures import constant_accuracy, measure, worst
from peergrad.learning.scoring.objective import objective_of
from peergrad.learning.scoring.regret import disagreement, measure_regret, relative_distance
from peergrad.learning.scoring.risk import Curvature, Objective
from peergrad.learning.scoring.theory import Prediction
from peergrad.results.curves import (
    Curves,
    living,
    regret_rows,
    scored_tables,
    theory_of,
    theory_rows,
)
from peergrad.results.folder import Metric, RunFolder
from peergrad.results.trial import Trial
from peergrad.results.verdict import BLOWN_UP, Measured, Verdict, Warnings, data_differ

Status = Literal["finished", "interrupted", "diverged", "failed"]
_RELATIVE = ("optimum_risk", "excess_risk", "mean_square_error", "relative_distance")  # to w°


class Baseline(NamedTuple):
    alone: Array
    centralized: Array
    alone_played: Array


@dataclass
class TrialResult:
    """How a trial ended. A dead node's estimate is NaN."""

    status: Status
    round: int
    estimates: Array
    consumed: Consumed
    played: Array | None
    traffic: Counter[str]
    timing: dict[str, float] = field(default_factory=dict)
    reason: str | None = None  # why it did not finish
    warnings: Warnings = field(default_factory=list)  # the engine's own
    fingerprint: str | None = None
    baseline: Baseline | None = None  # from an engine that keeps the baselines and their curves
    liars: Mask | None = None  # if not only the trial's. They have no estimate and no samples
    first_losses: Array | None = None  # (steps, N) of `first_loss`; NaN for a step not taken


@dataclass(frozen=True)
class Score:
    """`values` are plain JSON, under the dotted keys of summary.json."""

    values: dict[str, Any]
    estimates: dict[str, Array]  # nodes, alone, centralized

    @property
    def whole(self) -> bool:
        """Whether the trial came to its last round, with numbers that can be averaged."""
        return bool(self.values.get("whole", self.values["status"] == "finished"))


class Scorer:
    """Scores the trials of one run, and keeps what they have in common."""

    def __init__(self, first: Trial, folder: RunFolder) -> None:
        self._first, self._folder = first, folder
        self.known_optimum: Array | None = None
        self._spectra: tuple[Network, Array, float, Prediction] | None = None

    @cached_property
    def objective(self) -> Objective:
        return objective_of(
            self._first.config.model, self._first.partition, optimum=self.known_optimum
        )

    @cached_property
    def _curvature(self) -> Curvature | str:
        return self.objective.curvature()

    @np.errstate(all="ignore")
    def score(self, trial: Trial, result: TrialResult) -> Score:
        """Also completes the trial's rows in metrics.csv."""
        config, estimates, step = trial.config, result.estimates, result.round - 1
        objective, alive = self.objective, ~np.isnan(estimates[:, 0])
        liars = trial.liars if result.liars is None else result.liars
        if not config.lockstep and config.shared_clock and result.consumed.counts.any():
            objective = objective_of(config.model, trial.partition, result.consumed.counts)
        elif liars.any():
            objective = objective_of(config.model, trial.partition, (~liars).astype(float))
        second_eigenvalue, prediction = self._of_graph(trial, result.round)
        rows = [*theory_rows(trial, prediction)]
        if trial.baselines:
            baseline = result.baseline or self._replay(trial, result, rows)
        else:
            unplayed = np.full((len(trial.regret_plan.rounds), *estimates.shape), np.nan)
            baseline = Baseline(np.nan * estimates, np.nan * estimates[0], unplayed)
        alone = np.where(alive[:, None], baseline.alone, np.nan)
        learners = {"nodes": estimates, "alone": alone, "centralized": baseline.centralized}
        tables = scored_tables(trial, objective.has_optimum) if alive.any() else {}
        measured = {name: _measured(config.model, learners, own) for name, own in tables.items()}
        excess, verdict = objective.excess(estimates, step), Verdict(trial, objective)
        # A trial that only ends badly is measured like any other, and further ones follow it.
        whole = result.status == "finished" and not verdict.diverged(excess[alive] / BLOWN_UP)
        if result.status == "finished" and (
            verdict.diverged(excess[alive]) or verdict.ruined(measured, "nodes", alive)
        ):
            result.status = "diverged"
        alone_excess = objective.excess(baseline.alone, step)
        centralized_excess = float(objective.excess(baseline.centralized, step))
        warnings = [*result.warnings]
        if trial.baselines:
            excesses = (alone_excess, centralized_excess)
            warnings += verdict.of_baselines(baseline.alone, *excesses, alive, measured)

        values: dict[str, Any] = {
            "status": result.status,
            "whole": whole,
            "reason": result.reason,
            "round": result.round,
            "optimum_risk": objective.optimum_risk,
            "excess_risk.nodes": excess,
            "excess_risk.centralized": centralized_excess,
            "graph.nodes": trial.network.nodes,
            "graph.edges": trial.network.edges,
            "graph.second_eigenvalue": second_eigenvalue,
            "fingerprint": result.fingerprint,
            "warnings": warnings,
            "unequal_data": data_differ(trial),
            "notes": _theory_notes(trial, prediction) if objective.has_optimum else [],
            **{f"timing.{name}": value for name, value in result.timing.items()},
            **{f"messages.{name}": count for name, count in _messages(result.traffic).items()},
        }
        if liars.any():
            values["liars"] = np.flatnonzero(liars)
            values["notes"].append("Scores and baselines cover the honest nodes only.")
        if trial.stages:
            reached = [own for own in trial.stages if own.start.reached(result.round, np.inf)]
            values["absent"] = np.flatnonzero(np.less(reached[-1].hops, 0))
        for name, curve in (("theory", prediction.theory), ("paper", prediction.paper)):
            if curve is not None and result.round == config.rounds:
                values[f"excess_risk.{name}"] = curve[-1]
        if alive.any():
            values["excess_risk.mean"] = excess[alive].mean()
            values["excess_risk.worst"] = excess[alive].max()
            values["excess_risk.alone"] = alone_excess[alive].mean()
            values["mean_square_error"] = objective.squared_distance(estimates[alive], step).mean()
            distances = relative_distance(estimates[alive], objective.optimum)
            values["relative_distance"] = distances.mean()  # the regret's own x* replaces it
            values["disagreement"] = disagreement(estimates[alive])
            for name, own in measured.items():
                values |= _table_values(name, own)
            if result.status != "diverged":
                warnings += verdict.of_nodes(excess[alive], measured)
        if not objective.has_optimum:
            values = {key: value for key, value in values.items() if not key.startswith(_RELATIVE)}
            values["dead"] = ~alive
        elif result.played is None:
            values["notes"].append(
                "No regret: a checkpoint doesn't keep what was played before it."
            )
        elif whole and trial.regret != "off":
            values |= self._regret(trial, result, result.played, baseline, objective, rows)
        if result.baseline is None:  # the monitor's rows of these were provisional, or cut short
            self._folder.drop_last_metrics(trial.number, lambda _, learner: learner != "nodes")
        self._folder.add_metrics(rows)
        return Score(values, learners)

    def _of_graph(self, trial: Trial, until: int) -> tuple[float, Prediction]:
        """What is kept serves later trials, since one that ends early is the last."""
        known = self._spectra
        if not (known and known[0] is trial.network and np.array_equal(known[1], trial.initial)):
            prediction = theory_of(trial, self.objective, lambda: self._curvature, until)
            second = spectrum.second_eigenvalue(trial.network)
            known = self._spectra = trial.network, trial.initial, second, prediction
        return known[2:]

    def _replay(self, trial: Trial, result: TrialResult, rows: list[Metric]) -> Baseline:
        config, curves = trial.config, Curves(trial, self.objective)
        setting = (config.model, config.step, trial.partition, trial.initial, config.radius)
        marks = [mark for mark in trial.marks if mark <= result.round]
        alive = ~np.isnan(result.estimates[:, 0])
        began = np.array([own[0][0] if own else 0 for own in result.consumed.ranges])

        def on_mark(mark: float, alone: Array, centralized: Array) -> None:
            there = alive & (began < mark)
            if trial.stages and config.lockstep:  # and those that retire later
                there |= result.consumed.mask(np.array([int(mark) - 1]))[0]
            rows.extend(curves.of_baselines(int(mark), alone[there], centralized))

        if not config.lockstep:
            consumed, plan = result.consumed, trial.regret_plan
            return Baseline(*replay_async(*setting, consumed, plan, marks, on_mark))
        replay = Replay(*setting, trial.regret_plan)
        for mark in marks:
            replay.advance_to(mark, result.consumed)
            on_mark(mark, replay.alone, replay.centralized)
        replay.advance_to(result.round, result.consumed)
        return Baseline(replay.alone, replay.centralized, replay.alone_played)

    def _regret(
        self,
        trial: Trial,
        result: TrialResult,
        played: Array,
        baseline: Baseline,
        objective: Objective,
        rows: list[Metric],
    ) -> dict[str, Any]:
        traces = (trial.regret_plan, played, baseline.alone_played, result.consumed)
        assert isinstance(objective.model, LinearModel)
        regret = measure_regret(objective.model, trial.partition, *traces, objective)
        rows.extend(regret_rows(trial, regret))
        distances = relative_distance(living(result.estimates), regret.comparator)
        return {
            "regret.global": regret.global_,
            "regret.local": regret.local,
            "regret.uncoordinated": regret.uncoordinated,
            "regret.coordinated": regret.coordinated,
            "regret.alone": regret.alone,
            "regret.estimated": regret.estimated,
            "regret.note": regret.note,
            "relative_distance": np.mean(distances),
        }


def _measured(model: Model, learners: dict[str, Array], table: Table) -> Measured:
    return Measured(
        table, {name: measure(model, np.atleast_2d(own), table) for name, own in learners.items()}
    )


def _table_values(name: str, measured: Measured) -> dict[str, Any]:
    """Each measure at the worst node, at the worst lone node, and for the centralized learner."""
    nodes = measured.learners["nodes"]
    values: dict[str, Any] = {f"{name}.nodes": nodes["r2" if "r2" in nodes else "accuracy"]}
    if "accuracy" in nodes:
        values[f"{name}.constant.accuracy"] = constant_accuracy(measured.table.targets)
    for learner, each in measured.learners.items():
        group = name if learner == "nodes" else f"{name}.{learner}"
        values |= {f"{group}.{key}": value for key, value in worst(each).items()}
    return values


def on_test_rows(model: Model, estimates: Array, test: Table) -> dict[str, Any]:
    """The summary's `test.*`, for a run with no baselines."""
    return _table_values("test", _measured(model, {"nodes": estimates}, test))


def _messages(traffic: Counter[str]) -> dict[str, int]:
    lost = max(0, traffic["sent"] - traffic["delivered"] - traffic["corrupt"])
    names = ("sent", "delivered", "late", "rejected", "bytes", "duplicates", "corrupt")
    return {"lost": lost} | {name: int(traffic[name]) for name in names}


def _theory_notes(trial: Trial, prediction: Prediction) -> list[str]:
    reasons = prediction.reasons
    if prediction.theory is None and prediction.paper is None:
        return [f"No theory: {reasons['theory']}."]
    names = {"theory": "No recursion", "paper": "No paper's formula"}
    notes = [f"{names[name]}: {reasons[name]}." for name in names if name in reasons]
    if prediction.note:
        notes.append(f"Note that {prediction.note}.")
    if trial.faults or not trial.config.lockstep:
        notes.append("The theory is for lock-step diffusion without faults.")
    return notes
