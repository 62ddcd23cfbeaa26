"""Towfic, Chen and Sayed (2012): the simulation of Section 5, and the theorems behind it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from peergrad.base.arrays import Array
from peergrad.experiments.reproduce import OURS, Claim, Keys, Study, StudyRun, around, ratio
from peergrad.graphs import spectrum
from peergrad.graphs.layout import layout
from peergrad.graphs.network import Network
from peergrad.learning.scoring.objective import objective_of
from peergrad.learning.scoring.theory import mean_square_bound
from peergrad.results.summary import decibels
from peergrad.views.figures import INK, LEARNERS, MUTED, PALETTE, add_legend, label_axes, new_figure

NODES = 8
TRIALS = 100
PASCAL_ROWS = 500_000
QUICK_ROUNDS = 2000
FRESH_SHARE = 0.05  # of a file: beyond it, the recursion is off by more than we hold it to
COMPLETE_GRAPHS = (2, 4, 8, 16)
# On K4,4 the weights' least eigenvalue is −0.6: consensus needs μλ < 0.4, a lone node μλ < 2.
LONG_STEP = 0.15

SETTING = {
    "regret": "off",
    "graph.kind": "random",
    "graph.nodes": NODES,
    "model.loss": "logistic",
    "model.rho": 5.0,
    "algorithm.name": "diffusion",
    "algorithm.step": "inverse",
    "algorithm.mu": 0.9,
}


def reproduce(study: Study) -> None:
    stand_in = study.request.data is None
    run = _on_stand_in(study) if stand_in else _on_file(study)
    title = "Gaussian stand-in data" if stand_in else Path(str(study.request.data)).name
    study.save("network", _network_figure(run.experiment.trial(0).network))
    study.save("excess-risk", _risk_figure(run, title))
    claims = _claims_of_simulation(run, "stand-in data" if stand_in else "your data")
    for note in run.summary["notes"]:
        study.note(note)

    trials, rounds = study.size("trials", 12, TRIALS), study.size("rounds", 1000, QUICK_ROUNDS)
    size = SETTING | {"trials": trials, "rounds": min(rounds, QUICK_ROUNDS)}
    stars = {
        rule: study.run(f"star-{rule}", size | {"graph.kind": "star", "graph.weights": rule})
        for rule in ("uniform", "metropolis")
    }
    size |= {"graph.kind": "complete", "rounds": min(rounds, QUICK_ROUNDS // 4)}
    complete = {n: study.run(f"complete-{n}", size | {"graph.nodes": n}) for n in COMPLETE_GRAPHS}
    rivals = _long_steps(study)
    study.note("The star, the complete graphs and K4,4 always learn the stand-in data.")
    study.save("theorems", _theorems_figure(complete, stars, rivals))
    claims += [*_claims_of_weights(stars), *_claims_of_size(complete), *_claims_of_steps(rivals)]
    study.finish("Diffusion: Towfic, Chen and Sayed (2012)", claims)


def _on_stand_in(study: Study) -> StudyRun:
    study.note("The paper's data, PASCAL alpha and beta, is not used: gaussian-classes stands in.")
    rounds = study.size("rounds", QUICK_ROUNDS, PASCAL_ROWS // NODES)
    size = {"rounds": rounds, "trials": study.size("trials", TRIALS, TRIALS)}
    return study.run("stand-in", SETTING | size | study.data_keys)


def _on_file(study: Study) -> StudyRun:
    keys: Keys = SETTING | {"data.intercept": False} | study.data_keys
    one_pass = max((study.dataset(keys).rows or PASCAL_ROWS) // NODES, 1)
    # The theory assumes fresh samples, and a file's are nearly so for a quarter of a pass.
    rounds = study.size("rounds", min(QUICK_ROUNDS, max(one_pass // 4, 1)), one_pass)
    study.note("The ranges suit 500 features and 100 trials. With fewer, chance can fail a claim.")
    return study.run("data", {**keys, "rounds": rounds, "trials": study.size("trials", 25, TRIALS)})


def _claims_of_simulation(run: StudyRun, label: str) -> list[Claim]:
    mean, worst, alone, centralized, paper, theory = (
        run[f"excess_risk.{name}"]
        for name in ("mean", "worst", "alone", "centralized", "paper", "theory")
    )

    def above(value: float, predicted: float) -> float | None:
        return None if math.isnan(predicted) else decibels(value, predicted)

    fresh = NODES * run.rounds <= FRESH_SHARE * (run.experiment.dataset.rows or math.inf)
    recursion = above(mean, theory) if fresh else None
    condition = "" if fresh else f"; needs a run that reads at most {FRESH_SHARE:.0%} of the file"
    gain, error = around(decibels(NODES, 1), 0.5), run.summary["standard_error"].get("gain_db")
    decay, below, share = _decay(run), "dB below lone nodes", _share_of_bound(run)
    claims = [
        Claim("Section 5", "Diffusion gains 9 dB", below, run["gain_db"], *gain, error),
        Claim(
            "Section 5",
            "The centralized learner gains 9 dB",
            below,
            decibels(alone, centralized),
            *gain,
        ),
        Claim(
            "Section 5",
            "Every node keeps up with the centralized learner",
            "dB of the worst node above it",
            decibels(worst, centralized),
            high=0.5,
        ),
    ]
    for learner, value, predicted in (
        ("Diffusion", mean, paper),
        ("The centralized learner", centralized, paper),
        ("A lone node", alone, NODES * paper),
    ):
        statement, excess = f"{learner} is within 1 dB of its formula", above(value, predicted)
        claims.append(Claim("Table 1", statement, "dB above the formula", excess, -1.0, 1.0))
    claims += [
        Claim(
            "Theorem 1",
            "The mean-square error is within its bound",
            "error / bound",
            share,
            high=1.0,
        ),
        Claim(
            "Theorem 2",
            "The excess risk falls as 1/i",
            "exponent over the last decade of rounds",
            decay,
            -1.1,
            -0.9,
        ),
        Claim(
            OURS,
            "The finite-time recursion predicts diffusion",
            f"dB above the recursion{condition}",
            recursion,
            *around(0.0, 0.15),
        ),
    ]
    return [replace(claim, statement=f"{claim.statement} ({label})") for claim in claims]


def _share_of_bound(run: StudyRun) -> float | None:
    config = run.experiment.config
    curvature = objective_of(config.model, run.experiment.trial(0).partition).curvature()
    if isinstance(curvature, str):
        return None
    bound = mean_square_bound(curvature, config.step, [run.rounds])
    return None if bound is None else ratio(run["mean_square_error"], float(bound[0]))


def _decay(run: StudyRun) -> float | None:
    rounds, risks = run.curve("nodes", "excess_risk")
    late = (rounds >= run.rounds / 10) & (risks > 0)
    if late.sum() < 2:
        return None
    return float(np.polyfit(np.log(rounds[late]), np.log(risks[late]), 1)[0])


def _claims_of_weights(stars: dict[str, StudyRun]) -> list[Claim]:
    uniform, metropolis = stars["uniform"], stars["metropolis"]
    perron = spectrum.perron(uniform.experiment.trial(0).network)
    return [
        Claim(
            "Theorem 2",
            "Other weights cost a factor of N‖r‖²",
            "dB above the centralized learner, on a star with uniform weights",
            uniform["gap_db"],
            *around(decibels(NODES * float(perron @ perron), 1), 0.25),
            uniform.summary["standard_error"].get("gap_db"),
        ),
        Claim(
            "Theorem 2",
            "Doubly stochastic weights do better",
            "dB of uniform above Metropolis weights, on a star",
            decibels(uniform["excess_risk.mean"], metropolis["excess_risk.mean"]),
            low=0.0,
        ),
    ]


def _claims_of_size(complete: dict[int, StudyRun]) -> Iterator[Claim]:
    for nodes, run in complete.items():
        yield Claim(
            "Theorem 2",
            f"{nodes} nodes gain {nodes}-fold",
            "dB below lone nodes, on a complete graph",
            run["gain_db"],
            *around(decibels(nodes, 1), 0.3),
            run.summary["standard_error"].get("gain_db"),
        )


def _long_steps(study: Study) -> dict[str, StudyRun]:
    """Diffusion and consensus on K4,4, at a constant step that a lone node can bear."""
    graph = study.folder.path / "runs" / "k44.edges"
    study.folder.write_text(graph, "".join(f"{a} {b}\n" for a, b in product(range(4), range(4, 8))))
    keys = {key: value for key, value in SETTING.items() if not key.startswith("graph.")}
    keys |= {"rounds": 40, "graph.file": str(graph)}
    keys |= {"algorithm.step": "constant", "algorithm.mu": LONG_STEP}
    return {
        name: study.run(f"k44-{name}", keys | {"algorithm.name": name}, may_diverge=True)
        for name in ("diffusion", "consensus")
    }


def _claims_of_steps(rivals: dict[str, StudyRun]) -> list[Claim]:
    # At this step all end noisier than the zero model, so the summaries give no gain.
    diffusion, consensus = (
        decibels(run["excess_risk.mean"], run["excess_risk.alone"])
        for run in (rivals["diffusion"], rivals["consensus"])
    )
    measure = f"dB above lone nodes, on K4,4 at a step of {LONG_STEP}"
    return [
        Claim("Section 2", "Diffusion is stable where lone nodes are", measure, diffusion, high=0),
        Claim("Section 2", "Consensus can be unstable there", measure, consensus, low=30),
    ]


def _network_figure(graph: Network) -> Figure:
    figure, (axes,) = new_figure(size=(4.4, 3.6))
    places = layout(graph)
    links = np.stack([places[graph.owners], places[graph.neighbours]], axis=1)
    axes.add_collection(LineCollection(list(links), colors=MUTED, linewidths=1.0))
    axes.scatter(places[:, 0], places[:, 1], s=380, color=PALETTE[0], zorder=3)
    for name, (x, y) in zip(graph.names, places, strict=True):
        axes.text(x, y, str(name), color="white", ha="center", va="center_baseline", zorder=4)
    label_axes(axes, title="The first trial's random network")
    axes.margins(0.1)
    axes.set_axis_off()
    return figure


def _risk_figure(run: StudyRun, title: str) -> Figure:
    figure, (axes,) = new_figure()
    nodes, trials = int(run["graph.nodes"]), run.summary["trials"]
    _draw(axes, run, "alone", "no cooperation")
    _draw(axes, run, "nodes", "diffusion", linewidth=3.2)
    _draw(axes, run, "centralized", "centralized", zorder=3.5)
    if _draw(axes, run, "paper", "Table 1: μ Tr(R)/(4i) and μ Tr(R)/(4Ni)"):
        rounds, paper = run.curve("paper", "excess_risk")
        axes.plot(rounds, _in_db(nodes * paper), **LEARNERS["paper"])
    _draw(axes, run, "theory", "finite-time recursion")
    # The first few rounds lie far above the rest, and would flatten it.
    rounds, alone = run.curve("alone", "excess_risk")
    top = _in_db(alone[rounds >= run.rounds / 100]).max()
    axes.set_ylim(_in_db(run.curve("centralized", "excess_risk")[1]).min() - 3, top + 1)
    axes.set_xlim(0, 1.02 * run.rounds)
    _mark_gain(axes, run)
    details = f"{nodes} nodes, mean of {trials:,} trials" if trials > 1 else f"{nodes} nodes"
    label_axes(axes, "round i", "excess risk (dB)", f"{title}: {details}")
    add_legend(axes, loc="upper right")
    return figure


def _mark_gain(axes: Axes, run: StudyRun) -> None:
    ends = _in_db(np.array([run["excess_risk.alone"], run["excess_risk.mean"]]))
    arrow = {"arrowstyle": "<->", "color": INK, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (run.rounds, ends[0]), (run.rounds, ends[1]), arrowprops=arrow)
    gain = f"gain {run['gain_db']:.2f} dB"
    axes.text(0.985 * run.rounds, ends.mean(), gain, ha="right", va="center")


def _theorems_figure(
    complete: dict[int, StudyRun], stars: dict[str, StudyRun], rivals: dict[str, StudyRun]
) -> Figure:
    figure, (sizes, weights, steps) = new_figure(3, size=(4.4, 3.6))
    nodes = np.array([*complete], dtype=np.float64)
    sizes.plot(nodes, _in_db(nodes), label="10 log₁₀ N", **LEARNERS["paper"])
    sizes.plot(nodes, [run["gain_db"] for run in complete.values()], "o", label="diffusion")
    sizes.set_xscale("log", base=2)
    sizes.set_xticks(nodes, [str(count) for count in complete])
    label_axes(sizes, "nodes N", "gain over no cooperation (dB)", "Complete graphs")

    for colour, (rule, run) in zip((PALETTE[3], PALETTE[0]), stars.items(), strict=True):
        _draw(weights, run, "nodes", f"{rule} weights", color=colour)
        _draw(weights, run, "paper", f"Theorem 2, {rule}", color=colour)
    _draw(weights, run, "centralized", "centralized")
    last = 10 * np.log10(run["excess_risk.centralized"])
    weights.set(xlim=(run.rounds / 10, run.rounds), ylim=(last - 2, last + 13))
    label_axes(weights, "round i", "excess risk (dB)", "A star")

    _draw(steps, rivals["consensus"], "nodes", "consensus", color=PALETTE[3])
    _draw(steps, rivals["diffusion"], "alone", "no cooperation")
    _draw(steps, rivals["diffusion"], "nodes", "diffusion")
    label_axes(steps, "round i", "excess risk (dB)", "K4,4 at a long constant step")
    for axes in (sizes, weights, steps):
        add_legend(axes)
    return figure


def _draw(axes: Axes, run: StudyRun, learner: str, label: str, **style: Any) -> bool:
    """Whether the run has this curve."""
    rounds, risks = run.curve(learner, "excess_risk")
    if len(rounds):
        axes.plot(rounds, _in_db(risks), label=label, **LEARNERS[learner] | style)
    return bool(len(rounds))


def _in_db(values: Array) -> Array:
    return 10 * np.log10(np.maximum(values, 1e-30))
