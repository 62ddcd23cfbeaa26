"""What the two experiments on Koppel, Jakubiec and Ribeiro's poster have in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from peergrad.experiments.reproduce.claims import OURS, Claim, ratio
from peergrad.experiments.reproduce.outcome import Outcome
from peergrad.experiments.reproduce.study import Keys, Study
from peergrad.learning.errors import InputError
from peergrad.learning.scoring.regret import disagreement
from peergrad.monitor.figures.style import LEARNERS, PALETTE, add_legend, label_axes, new_figure

NODES = 200
SETTING = {
    "graph.kind": "random",
    "graph.nodes": NODES,
    "graph.p": 0.2,
    "algorithm.name": "saddle-point",
    "algorithm.step": "horizon",
}
COLOURS = {"damped": PALETTE[0], "printed": PALETTE[3]}

#: For each variant, its runs at several horizons.
Horizons = Mapping[str, Sequence[Outcome]]


def check(study: Study) -> None:
    if "trials" in study.size_keys:
        raise InputError("The poster's experiments are of one trial. Vary --set seed instead.")


def run_horizons(study: Study, keys: Keys, main: Outcome, others: Iterable[int]) -> list[Outcome]:
    """The step is 1/√T, so regret's growth with T needs a run for each T."""
    runs = {main.rounds: main}
    for rounds in sorted({*others} - {0, main.rounds}):
        name = f"{main.folder.path.name}-{rounds}"
        runs[rounds] = study.run(name, {**keys, "rounds": rounds}, may_diverge=True)
    return [runs[rounds] for rounds in sorted(runs)]


def exponent(runs: Sequence[Outcome]) -> float | None:
    """The least-squares b in: global regret ∝ T^b."""
    if len(runs) < 2:
        return None
    regrets = np.array([run["regret.global"] for run in runs])
    if not (regrets > 0).all():
        return np.nan
    return float(np.polyfit(np.log([run.rounds for run in runs]), np.log(regrets), 1)[0])


def claims_of_variant(variant: str, run: Outcome, horizons: Sequence[Outcome]) -> list[Claim]:
    over = ", ".join(f"{each.rounds:,}" for each in horizons)
    growth = f"exponent over T = {over}" if len(horizons) > 1 else "exponent over T; needs --full"
    apart = float(disagreement(run.estimates("alone")))
    return [
        Claim(
            "Poster",
            f"Regret grows no faster than √T ({variant})",
            growth,
            exponent(horizons),
            high=0.6,
        ),
        Claim(
            "Poster",
            f"The nodes reach consensus ({variant})",
            "final disagreement / that of lone nodes",
            ratio(run["disagreement"], apart),
            high=0.25,
        ),
        Claim(
            OURS,
            f"Cooperation pays ({variant})",
            "global regret / that of lone nodes",
            ratio(run["regret.global"], run["regret.alone"]),
            high=0.25,
        ),
    ]


def note_sampling(study: Study, runs: Iterable[Outcome]) -> None:
    for run in runs:
        if note := run.summary["regret"]["note"]:
            study.note(f"The regret of the run {run.folder.path.name} is {note}.")


def draw_regret(axes: Axes, run: Outcome, learner: str, label: str, **style: Any) -> None:
    """The global regret so far, for each node and round."""
    rounds, regret = run.curve(learner, "global_regret")
    label += " (sampled)" if run.summary["regret"]["estimated"] else ""
    axes.plot(rounds, regret / (NODES * rounds), label=label, **LEARNERS[learner] | style)


def use_log_scale(axes: Axes) -> None:
    """These curves span a decade or two, where powers of ten alone are too few to read by."""
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.8g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def growth_figure(horizons: Horizons) -> Figure:
    figure, (axes,) = new_figure()
    for variant, runs in horizons.items():
        regrets = [run["regret.global"] for run in runs]
        axes.plot(
            [run.rounds for run in runs], regrets, "o-", label=variant, color=COLOURS[variant]
        )
    runs = horizons["damped"]
    rounds, alone = np.array([[run.rounds, run["regret.alone"]] for run in runs]).T
    axes.plot(rounds, alone, "s-", label="no cooperation", **LEARNERS["alone"])
    root = runs[0]["regret.global"] * np.sqrt(rounds / rounds[0])
    axes.plot(rounds, root, label="∝ √T", **LEARNERS["paper"])
    axes.set_xscale("log")
    use_log_scale(axes)
    axes.set_xticks(rounds, [f"{run.rounds:,}" for run in runs])
    axes.set_xticks([], minor=True)
    sampled = any(run.summary["regret"]["estimated"] for run in runs)
    title = "Regret against the horizon" + " (from sampled rounds or nodes)" * sampled
    label_axes(axes, "horizon T, with a step ∝ 1/√T", "global regret", title)
    add_legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=4)
    return figure
