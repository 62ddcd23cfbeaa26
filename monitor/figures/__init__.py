"""Figures in one style, drawn on matplotlib's objects. Nothing here touches pyplot."""

from peergrad.monitor.figures.run import plot_run
from peergrad.monitor.figures.style import new_figure, save_figure

__all__ = ["new_figure", "plot_run", "save_figure"]
