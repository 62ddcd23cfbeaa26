"""What cooperating does for each site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from peergrad.graphs.network import Name
from peergrad.results.summary import OwnRows, decibels
from peergrad.views.figures import (
    FAULT,
    INK,
    LITERAL,
    MUTED,
    PALETTE,
    fitted,
    label_axes,
    legend_below,
    new_figure,
)
from peergrad.views.names import name_of

NAMED_SITES = 24  # beyond these, no name fits beside its bar


def plot_sites(names: Sequence[Name], own: OwnRows) -> Figure:
    """A bar for each site's gain over its lone learner, the worst on top."""
    losses = np.array([own["alone"], own["loss"]], dtype=np.float64)
    gains = np.array([decibels(*pair) for pair in losses.T.tolist()])
    order = np.argsort(gains)[: np.count_nonzero(~np.isnan(gains))]
    gains, places = gains[order], np.arange(len(order))
    hurt = np.array([names[node] in (own["hurt"] or ()) for node in order], dtype=bool)
    figure, (axes,) = new_figure(size=(6.4, 4.0))
    entries: dict[str, Any] = {}
    for label, chosen, colour in (
        ("clearly worse than alone", hurt, FAULT),
        ("worse, but not clearly", ~hurt & (gains < 0), MUTED),
        ("better", ~hurt & (gains >= 0), PALETTE[0]),
    ):
        if chosen.any():
            entries[label] = axes.barh(places[chosen], gains[chosen], color=colour)
    named = order if len(order) <= NAMED_SITES else order[:0]
    axes.set_yticks(range(len(named)), [fitted(names[node], 24) for node in named], **LITERAL)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.grid(False, axis="y")
    axes.invert_yaxis()
    label_axes(axes, name_of("own.gain_db"), "" if len(named) else f"{len(order):,} sites")
    legend_below(figure, entries)
    return figure
