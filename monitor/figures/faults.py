"""When faults were in force and nodes died, drawn over a curve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from peergrad.monitor.figures.style import FAULT, PALETTE

_SHADES = (FAULT, PALETTE[4], PALETTE[3], PALETTE[5], PALETTE[6])
_NODE_MARKS = {"died": ("node died", "x", FAULT), "rejoined": ("node rejoined", "^", PALETTE[2])}
_STRIP = 0.02  # of the axes' height
MAX_SPANS = 200


class FaultSpan(NamedTuple):
    kind: str
    start: int
    end: int


def fault_spans(events: Sequence[dict[str, Any]], last_round: int) -> list[FaultSpan]:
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


def mark_faults(axes: Axes, events: Sequence[dict[str, Any]], last_round: int) -> dict[str, Any]:
    """Shade each fault's rounds, and tick each death. Gives the entries for a legend."""
    entries, shades = dict[str, Any](), dict[str, str]()
    for kind, start, end in fault_spans(events, last_round)[:MAX_SPANS]:
        shade = shades.setdefault(kind, _SHADES[len(shades) % len(_SHADES)])
        label, band, alpha = f"{kind} fault", (0.0, 1.0), 0.13
        if start <= 1 and end >= last_round:  # a strip, so as not to tint the whole figure
            label, alpha, top = f"{label}, throughout", 0.45, 1 - _STRIP * list(shades).index(kind)
            band = (top - 0.7 * _STRIP, top)
        entries[label] = axes.axvspan(
            max(start, 1), max(end, 1), *band, color=shade, alpha=alpha, linewidth=0.6, zorder=0
        )
    for name, (label, marker, colour) in _NODE_MARKS.items():
        if rounds := sorted({max(event["round"], 1) for event in _of_first_trial(events, name)}):
            (entries[label],) = axes.plot(
                rounds,
                [0.025] * len(rounds),
                marker,
                color=colour,
                markersize=4.5,
                transform=axes.get_xaxis_transform(),
            )
    return entries


def _of_first_trial(events: Sequence[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    return [
        event
        for event in events
        if event["event"] == name and not event.get("trial") and event["round"] is not None
    ]
