"""Figures in one style, drawn on matplotlib's objects. Nothing here touches pyplot.

Text goes through these functions, so that it stays text.
"""

import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from peergrad.base.files import replacing
from peergrad.base.text import printable

INK, MUTED, GRID, FAULT = "#1f2933", "#66737f", "#e4e8ec", "#c0392b"
#: Okabe and Ito's colours, which colour-blind readers can tell apart, less their yellow.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#4d4d4d")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", ":")
#: Line properties of each learner of metrics.csv.
LEARNERS: dict[str, dict[str, Any]] = {
    "nodes": {"color": PALETTE[0], "linewidth": 2.0, "zorder": 3},
    "alone": {"color": PALETTE[1], "linewidth": 1.5},
    "centralized": {"color": PALETTE[2], "linewidth": 1.5},
    "theory": {"color": INK, "linewidth": 1.1, "linestyle": "--", "zorder": 4},
    "paper": {"color": MUTED, "linewidth": 1.1, "linestyle": ":", "zorder": 4},
}
#: Give these to any matplotlib call that takes a user's text.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_LABEL = 48  # characters
LEGEND_ROW_INCHES = 0.18
_LETTERS_PER_INCH = 13.75
PNG_DPI = 200


def new_figure(
    panels: int = 1, columns: int = 3, size: tuple[float, float] = (6.4, 4.0), share: bool = False
) -> tuple[Figure, list[Axes]]:
    """Styled panels, filled in row by row. `size` is of one panel, in inches."""
    columns = min(columns, panels)
    rows = -(-panels // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    made: list[Axes] = []
    for place in range(1, panels + 1):
        first = made[0] if share and made else None
        made.append(axes := figure.add_subplot(rows, columns, place, sharex=first, sharey=first))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(MUTED)
        axes.tick_params(which="both", color=MUTED, labelcolor=INK, labelsize=9)
        axes.grid(color=GRID, linewidth=0.7)
        axes.set_axisbelow(True)
        axes.set_prop_cycle(color=PALETTE)
    return figure, made


def series_style(number: int) -> dict[str, Any]:
    """Line properties. Once the colours run out, the dashes change."""
    lap, place = divmod(number, len(PALETTE))
    return {"color": PALETTE[place], "linestyle": DASHES[lap % len(DASHES)], "linewidth": 1.6}


def fitted(text: object, limit: int = MAX_LABEL) -> str:
    """One printable line, which loses its middle if it is too long."""
    line, half = printable(text), limit // 2
    return line if len(line) <= limit else f"{line[: half - 1]}…{line[-half:]}"


def label_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(fitted(x, 70), color=INK, fontsize=10, **LITERAL)
    axes.set_ylabel(fitted(y), color=INK, fontsize=10, **LITERAL)
    if title:
        axes.set_title(fitted(title, 70), color=INK, fontsize=10, loc="left", **LITERAL)


def add_legend(
    owner: Axes | Figure, entries: dict[str, Any] | None = None, title: str = "", **options: Any
) -> Legend | None:
    """`entries` maps labels to artists. By default, they are the axes' labelled artists."""
    if entries is None and isinstance(owner, Axes):
        artists, labels = owner.get_legend_handles_labels()
        entries = dict(zip(labels, artists, strict=True))
    if not entries:
        return None
    look: dict[str, Any] = {"fontsize": 8.5, "title_fontsize": 8.5, "edgecolor": "none", **options}
    # The labels go in afterwards, since matplotlib would drop one that starts with "_".
    legend = owner.legend(list(entries.values()), ["-"] * len(entries), **look)
    for text, label in zip(legend.get_texts(), entries, strict=True):
        text.set(text=fitted(label), color=INK, **LITERAL)
    legend.set_title(fitted(title, 80))
    legend.get_title().set(color=MUTED, **LITERAL)
    return legend


def legend_below(figure: Figure, entries: dict[str, Any], title: str = "") -> None:
    """Within the axes it would hide curves. The figure grows to make room."""
    rows, columns = legend_shape(entries, figure.get_figwidth())
    figure.set_figheight(figure.get_figheight() + rows * LEGEND_ROW_INCHES)
    add_legend(figure, entries, title, loc="outside lower center", ncols=columns)


def legend_shape(entries: dict[str, Any], inches: float) -> tuple[int, int]:
    """Its rows, and its columns of even length."""
    longest = max((len(fitted(label)) for label in entries), default=0)
    rows = -(-len(entries) // max(1, int(_LETTERS_PER_INCH * inches / (longest + 7))))
    return rows, -(-len(entries) // rows) if rows else 1


def save_figure(figure: Figure, stem: Path) -> list[Path]:
    """Write `stem`.png and `stem`.pdf, and give their paths in that order."""
    paths = []
    # TrueType fonts, as publishers ask; and no date, so that one figure gives one file.
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            paths.append(path := stem.with_name(f"{stem.name}.{kind}"))
            with replacing(path, durable=False) as file:
                figure.savefig(file, format=kind, dpi=PNG_DPI, metadata=metadata)
    return paths
