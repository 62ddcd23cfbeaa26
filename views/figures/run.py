"""Figures of runs: a metric against rounds, bytes or seconds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from peergrad.base.arrays import Array
from peergrad.base.errors import InputError
from peergrad.results.curves import NODES_WITH_ROWS
from peergrad.results.folder import RunFolder
from peergrad.views.figures import (
    FAULT,
    INK,
    LEARNERS,
    LEGEND_ROW_INCHES,
    MUTED,
    PALETTE,
    add_legend,
    label_axes,
    legend_shape,
    new_figure,
    series_style,
)
from peergrad.views.figures.comparison import View
from peergrad.views.names import MAIN_METRICS, MEMBERSHIP, is_share, name_of
from peergrad.views.results import RunCurves, read_events

_SHADES = (FAULT, PALETTE[4], PALETTE[3], PALETTE[5], PALETTE[6])
_NODE_MARKS = {"died": ("node died", "x", FAULT), "rejoined": ("node rejoined", "^", PALETTE[2])}
_NODE_MARKS |= {"retired": ("node retired", "v", FAULT), "joined": ("node joined", "P", PALETTE[2])}
_STRIP = 0.02  # of the axes' height
MAX_SPANS = 200
Events = Sequence[dict[str, Any]]
Place = Callable[[Any], Array]  # from rounds to the x axis
_PLAIN = View()

_LEARNER_LABELS = {"paper": "paper's formula"}
_BASELINE_DASHES = {"alone": ":", "centralized": "--", "theory": "-."}
_ROUNDING = 1e-18  # of the largest value, or of 1 in a run that diverges: a log axis stops there


class FaultSpan(NamedTuple):
    kind: str
    start: int
    end: int


def fault_spans(events: Events, last_round: int) -> list[FaultSpan]:
    """Those of the first trial. One that never ended lasts to the last round."""
    spans, begun = [], dict[tuple[str, object], int]()
    for event in _of_first_trial(events, "fault"):
        key = (str(event.get("kind", "fault")), event.get("entry"))
        if event.get("active", True):
            begun.setdefault(key, event["round"])
        elif key in begun:
            spans.append(FaultSpan(key[0], begun.pop(key), event["round"]))
    spans += [FaultSpan(kind, start, last_round) for (kind, _), start in begun.items()]
    return sorted({span for span in spans if span.start <= last_round}, key=lambda s: (s.start, s))


def mark_faults(axes: Axes, events: Events, last_round: int, place: Place) -> dict[str, Any]:
    """Shade each fault's rounds, and tick each death. Gives the entries for a legend."""
    entries, shades = dict[str, Any](), dict[str, str]()
    for kind, start, end in fault_spans(events, last_round)[:MAX_SPANS]:
        if kind in MEMBERSHIP:
            continue
        shade = shades.setdefault(kind, _SHADES[len(shades) % len(_SHADES)])
        label, band, alpha = f"{kind} fault", (0.0, 1.0), 0.13
        if start <= 1 and end >= last_round:  # a strip, so as not to tint the whole figure
            label, alpha, top = f"{label}, throughout", 0.45, 1 - _STRIP * list(shades).index(kind)
            band = (top - 0.7 * _STRIP, top)
        left, right = place([max(start, 1), max(end, 1)])
        entries[label] = axes.axvspan(
            left, right, *band, color=shade, alpha=alpha, linewidth=0.6, zorder=0
        )
    for name, (label, marker, colour) in _NODE_MARKS.items():
        if rounds := sorted({max(event["round"], 1) for event in _of_first_trial(events, name)}):
            (entries[label],) = axes.plot(
                place(rounds),
                [0.025] * len(rounds),
                marker,
                color=colour,
                markersize=4.5,
                transform=axes.get_xaxis_transform(),
            )
    return entries


def _of_first_trial(events: Events, name: str) -> list[dict[str, Any]]:
    return [
        event
        for event in events
        if event["event"] == name and not event.get("trial") and event["round"] is not None
    ]


def plot_run(folder: RunFolder, metric: str | None = None, axes: Axes | None = None) -> Figure:
    """The nodes, `alone`, `centralized` and the theory, with the faults marked."""
    curves = RunCurves(folder)
    metric = metric or next((m for m in MAIN_METRICS if m in curves.metrics), "excess_risk")
    if metric not in curves.metrics:
        fix = f"It has {', '.join(curves.metrics)}." if curves.metrics else "It has no curves yet."
        raise InputError(f"{folder.path} has no metric {metric!r}. {fix}")
    return plot_curves(curves, read_events(folder), metric, axes)


def plot_curves(
    curves: RunCurves, events: Events, metric: str, axes: Axes | None = None, view: View = _PLAIN
) -> Figure:
    """As `plot_run`, of what has been read already."""
    own, axes = axes is None, axes or new_figure()[1][0]
    entries, drawn = dict[str, Any](), list[pd.Series]()
    place = partial(curves.placed, axis=view.axis)
    for learner, style in LEARNERS.items():
        if not (curve := curves.of(learner, metric)).empty:
            label = _LEARNER_LABELS.get(learner, learner)
            if learner == "nodes" and curves.trials > 1:
                label = f"nodes, mean of {curves.trials:,} trials"
            entries[label] = _draw(axes, place(curve.index), curve, style)
            drawn.append(curve["mean"])
    if curves.trials <= 1 and (each := curves.of_each_node(metric)).shape[1] > 1:
        count = each.shape[1]
        faint: dict[str, Any] = {"color": PALETTE[5], "linewidth": 0.6, "zorder": 1}
        label = "each node" if count < NODES_WITH_ROWS else f"the first {count} nodes"
        axes.plot(place(each.index), each, alpha=min(1.0, 2 / count**0.5), **faint)
        entries[label] = Line2D([], [], **faint)  # one line of many would be too pale to see
    if metric.endswith(("accuracy", "r2")) and len(worst := curves.of("nodes", f"worst_{metric}")):
        style = LEARNERS["nodes"] | {"linewidth": 1.0, "linestyle": "--"}
        entries["worst node"] = _draw(axes, place(worst.index), worst, style)
    entries |= _constant_guess(axes, curves, metric)
    entries |= _finish(axes, metric, drawn, events, curves, view)
    _legend_below(axes, entries, make_room=own)
    return figure_of(axes)


def plot_runs(
    runs: Mapping[str, RunCurves], metric: str, events: Events = (), view: View = _PLAIN
) -> Figure:
    """Each run's nodes under its label, and any baseline that all of them share."""
    figure, (axes,) = new_figure()
    baselines = {}
    for learner in _BASELINE_DASHES:
        first, *others = (curves.of(learner, metric)["mean"] for curves in runs.values())
        if len(first) and all(_alike(first, other) for other in others):
            baselines[learner] = f"{learner} (all runs)", first
    _legend_below(axes, draw_runs(axes, runs, baselines, metric, view, events), make_room=True)
    return figure


def draw_runs(
    axes: Axes,
    runs: Mapping[str, RunCurves],
    baselines: Mapping[str, tuple[str, pd.Series]],
    metric: str,
    view: View,
    events: Events = (),
) -> dict[str, Any]:
    """Gives the legend's entries. Each baseline has its label and its values by round.

    Baselines send nothing and keep no clock, so on those axes they are their last level.
    """
    entries, drawn = dict[str, Any](), list[pd.Series]()
    for number, (label, curves) in enumerate(runs.items()):
        if not (curve := curves.of("nodes", metric)).empty:
            x = curves.placed(curve.index, view.axis)
            entries[label] = _draw(axes, x, curve, series_style(number))
            drawn.append(curve["mean"])
    for learner, (label, values) in baselines.items():
        style: dict[str, Any] = {"color": MUTED, "linewidth": 1.2, "zorder": 4}
        style["linestyle"] = _BASELINE_DASHES[learner]
        if view.axis == "rounds":
            (entries[label],) = axes.plot(values.index, values, **style)
        else:
            entries[label] = axes.axhline(values.iloc[-1], **style)
        drawn.append(values)
    longest = max(runs.values(), key=lambda curves: curves.last_round)
    entries |= _constant_guess(axes, longest, metric)
    # On another axis, one fault lies at another place for each run.
    marked = events if view.axis == "rounds" else ()
    return entries | _finish(axes, metric, drawn, marked, longest, view)


def _constant_guess(axes: Axes, curves: RunCurves, metric: str) -> dict[str, Any]:
    if (level := curves.constant_guess.get(metric)) is None:
        return {}
    return {"constant guess": axes.axhline(level, color=INK, linewidth=0.8, linestyle="-.")}


def figure_of(axes: Axes) -> Figure:
    return axes.figure.figure  # the root, if the axes lie in a subfigure


def _alike(one: pd.Series, other: pd.Series) -> bool:
    return bool(one.index.equals(other.index) and np.allclose(one, other, rtol=1e-6, atol=0))


def _draw(axes: Axes, x: Array, curve: pd.DataFrame, style: dict[str, Any]) -> Any:
    mean, error = curve["mean"], curve["error"]
    (line,) = axes.plot(x, mean, marker="o" if len(curve) == 1 else "", **style)
    if error.notna().any():
        band = {"color": style["color"], "alpha": 0.18, "linewidth": 0}
        limits = axes.dataLim.frozen()
        axes.fill_between(x, mean - error, mean + error, **band)
        axes.dataLim.set(limits)  # a band that nears zero would stretch a log axis
    return line


def _finish(
    axes: Axes, metric: str, drawn: list[pd.Series], events: Events, curves: RunCurves, view: View
) -> dict[str, Any]:
    """Scale and label the axes, and mark the faults. Gives their entries for the legend."""
    values, last_round = np.concatenate([[], *drawn]), curves.last_round
    positive = values[values > 0]
    falls = "regret" not in metric and not is_share(metric)
    if falls and len(positive) and positive.max() > 5 * positive.min():
        axes.set_yscale("log", nonpositive="clip")
        if positive.min() < (floor := min(positive.max(), 1.0) * _ROUNDING):
            axes.set_ylim(floor, 3 * positive.max())
    if metric.endswith("r2") and len(values) and values.min() < -0.5 < values.max():
        axes.set_ylim(-0.5, 1.05)  # a poor start has no floor
    # On a log axis of rounds, a fault late in the run would be a sliver.
    late = any(span.start > last_round / 10 for span in fault_spans(events, last_round))
    if "regret" not in metric and last_round >= 100 and not late:
        axes.set_xscale("log")
    if view.axis == "bytes":
        axes.xaxis.set_major_formatter(EngFormatter("B"))
    entries = mark_faults(axes, events, last_round, partial(curves.placed, axis=view.axis))
    axes.margins(x=0.01, y=0.08)
    label_axes(axes, name_of(view.axis, view.names), name_of(metric, view.names))
    return entries


def _legend_below(axes: Axes, entries: dict[str, Any], make_room: bool) -> None:
    """Within the axes it would hide curves. A figure that the caller made keeps its size."""
    rows, across = legend_shape(entries, 6.4)
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15)}
    add_legend(axes, entries, ncols=across, columnspacing=1.2, **below)
    if make_room:
        figure = figure_of(axes)
        figure.set_figheight(figure.get_figheight() + rows * LEGEND_ROW_INCHES)
