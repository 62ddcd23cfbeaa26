"""A later header, as after a log's rotation. Under it, the columns are matched by name anew."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from peergrad.data.reading.dialect import is_number
from peergrad.data.reading.rows import folded, same_names, unique_names

_SOUGHT_NAMES = 16  # a line with none of these is no header, which is quick to tell


class ColumnOrder(NamedTuple):
    """How the rows under a header are written."""

    width: int
    places: list[int | None] | None = None  # of each column, unless they are in their order

    def arrange(self, cells: list[str]) -> list[str] | None:
        """In the columns' first order. None if the row doesn't have this width."""
        width, places = self
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                return None
            cells = cells[:width]
        return cells if places is None else ["" if at is None else cells[at] for at in places]


class Headers:
    """Knows a header by its names, in any order: it holds more than half of those in use."""

    def __init__(self, columns: Sequence[str], used: Collection[str]) -> None:
        self._columns = unique_names(columns)
        self._used = {folded(name) for name in used} - {""}
        self._words = {name for name in self._used if not is_number(name)}
        firsts = [re.escape(name.split()[0]) for name in sorted(self._words)[-_SOUGHT_NAMES:]]
        self._sought = re.compile(rf"(?<!\w)(?:{'|'.join(firsts) or '(?!)'})(?!\w)")

    def may_be(self, cells: list[str]) -> bool:
        """A quick look, for every row."""
        words = self._words
        return cells[0].strip().casefold() in words or cells[-1].strip().casefold() in words

    def are_named_in(self, line: str) -> bool:
        return self._sought.search(folded(line)) is not None

    def order(self, cells: list[str]) -> ColumnOrder:
        width = len(cells) - (len(cells) > 1 and not cells[-1].strip())
        given = {name: place for place, name in enumerate(unique_names(cells[:width]))}
        found = same_names(self._columns, given)
        places = [given[found[name]] if name in found else None for name in self._columns]
        return ColumnOrder(width, None if places == [*range(width)] else places)

    def absent(self, order: ColumnOrder) -> list[str]:
        places = zip(map(folded, self._columns), order.places or (), strict=False)
        return [name for name, place in places if place is None and name in self._used]

    def recognise(self, cells: list[str], current: ColumnOrder) -> ColumnOrder | None:
        if self._words.isdisjoint(map(folded, cells)):
            return None
        absent = len(self.absent(order := self.order(cells)))
        if 2 * absent < len(self._used) and not (absent and _repeats(order, current)):
            return order
        return None


def _repeats(order: ColumnOrder, current: ColumnOrder) -> bool:
    """Whether it has each name in its own column, as a row of "milk,,eggs" may."""
    if order.width > current.width:
        return False
    pairs = zip(order.places or (), current.places or range(current.width), strict=False)
    return order.width >= current.width - 1 and all(new in (old, None) for new, old in pairs)
