"""How states, names and figures are written. No state is told by its colour alone."""

import math

from rich.cells import cell_len, set_cell_size

from peergrad.monitor.text import printable

#: A symbol and a style.
_STATES = {
    "learning": ("●", "green"),
    "done": ("●", "green"),
    "cut off": ("◌", "bold yellow"),
    "paused": ("‖", "bold yellow"),
    "dead": ("✕", "bold red"),
    "diverged": ("!", "bold red"),
}
_OTHER = ("·", "dim")


def symbol_of(state: str) -> str:
    return _STATES.get(state, _OTHER)[0]


def style_of(state: str) -> str:
    return _STATES.get(state, _OTHER)[1]


def short_name(name: object, cells: int) -> str:
    """A user's text, safe to show. The middle gives way, since names often differ at their end."""
    text = printable(name)
    if cell_len(text) <= cells:
        return text
    tail = set_cell_size(text[::-1], (cells - 1) // 2)[::-1]
    return f"{set_cell_size(text, cells // 2)}…{tail}"


def figure(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None or math.isnan(value) else f"{value:{form}}{unit}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60):,} days"
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
