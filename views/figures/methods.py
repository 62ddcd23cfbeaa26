"""The figures of a comparison: each winner's curve against rounds, bytes and time."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from peergrad.base.errors import InputError
from peergrad.base.text import listed
from peergrad.views.comparisons import ComparisonResults
from peergrad.views.figures import legend_below, new_figure, save_figure
from peergrad.views.figures.comparison import View
from peergrad.views.figures.run import draw_runs
from peergrad.views.names import AXES, CURVE_OF

_RESULT_OF = {metric: key for key, metric in CURVE_OF.items()}


def plot_methods(results: ComparisonResults, metric: str, along: Sequence[str] = AXES) -> Figure:
    """A panel for each axis, over one legend."""
    runs = {label: run.curves for label, run in results.runs.items()}
    if unknown := [axis for axis in along if axis not in AXES]:
        raise InputError(f"A comparison is drawn against {listed(AXES)}, not {unknown[0]!r}.")
    baselines = {}
    for learner in ("alone", "centralized"):
        row = results.baseline(learner, _RESULT_OF.get(metric, metric))
        if row and len(values := runs[row["label"]].of(learner, metric)["mean"]):
            baselines[learner] = learner, values
    figure, panels = new_figure(len(along), size=(3.7, 3.2) if along[1:] else (5.0, 3.6))
    entries: dict[str, Any] = {}
    for axes, axis in zip(panels, along, strict=True):
        entries |= draw_runs(axes, runs, baselines, metric, View(axis=axis, names=results.names))
        if axes is not panels[0]:
            axes.set(ylabel="", yscale=panels[0].get_yscale(), ylim=panels[0].get_ylim())
            axes.tick_params(which="both", labelleft=False)
    figure.align_xlabels()
    legend_below(figure, entries)
    return figure


def save_curves(results: ComparisonResults) -> None:
    """The first metric also gets a figure for each axis, to fit a paper's column."""
    home = results.folder.figures
    for metric in results.metrics:
        save_figure(plot_methods(results, metric), home / metric)
    for metric in results.metrics[:1]:
        for axis in AXES:
            save_figure(plot_methods(results, metric, [axis]), home / f"{metric}-by-{axis}")
