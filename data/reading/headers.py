"""A later header, as after a log's rotation. Under it, the columns are matched by name anew."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import Line, is_number
from peergrad.data.reading.rows import folded


class ColumnOrder(NamedTuple):
    """How the rows under a header are written."""

    width: int
    places: list[int | None]  # of each column

    def arrange(self, cells: list[str]) -> list[str] | None:
        """In the columns' first order. None if the row doesn't have this width."""
        if len(cells) < self.width or "".join(cells[self.width :]).strip():
            return None
        return ["" if place is None else cells[place] for place in self.places]


class Headers:
    """Knows a header by its names, in any order: it holds more than half of those in use."""

    def __init__(self, columns: Sequence[str], used: Collection[str]) -> None:
        self._columns = [folded(name) for name in columns]
        self.used = {folded(name) for name in used}

    def order(self, cells: list[str]) -> ColumnOrder:
        found = {folded(cell): place for place, cell in reversed([*enumerate(cells)])}
        width = len(cells) - (len(cells) > 1 and not cells[-1].strip())
        places = [found.get(name) if name else None for name in self._columns]
        for column, cell in enumerate(cells[: min(width, len(places))]):
            if places[column] is None and not cell.strip():  # such as the index that pandas writes
                places[column] = column
        return ColumnOrder(width, places)

    def absent(self, order: ColumnOrder) -> list[str]:
        places = zip(self._columns, order.places, strict=True)
        return [name for name, place in places if place is None and name in self.used]

    def recognise(self, cells: list[str], current: ColumnOrder | None) -> ColumnOrder | None:
        absent = len(self.absent(order := self.order(cells)))
        if 2 * absent < len(self.used) and not (absent and _repeats(order, current)):
            return order
        return None


def _repeats(order: ColumnOrder, current: ColumnOrder | None) -> bool:
    """Whether it has each name in its own column, as a row of "milk,,eggs" may."""
    if current is None or order.width > current.width:
        return False
    pairs = zip(order.places, current.places, strict=True)
    return order.width >= current.width - 1 and all(new in (old, None) for new, old in pairs)


def under_first_header(
    found: Iterable[Line], names: Sequence[str], bad: BadRows, unit: str, later: list[int]
) -> Iterator[Line]:
    """The rows of logs that were joined end to end. The lines of their headers go to `later`."""
    words = [name for name in names if name.strip() and not is_number(name)]
    headers, sought = Headers(names, words), {name.strip().casefold() for name in words}
    first = order = headers.order([*names])
    if len(sought) < max(len(words), 2):  # such names can't tell the columns apart
        sought = set()
    for record in found:
        line, cells = record
        ends = cells and (cells[0].strip().casefold(), cells[-1].strip().casefold())
        if not sought.isdisjoint(ends) and (new := headers.recognise(cells, order)):
            order = first if new == first else new
            later.append(line)
        elif order is first or not cells:
            yield record
        elif (arranged := order.arrange(cells)) is not None:
            yield Line(line, arranged)
        else:
            problem = f"not the {order.width} cells of the header in {unit} {later[-1]}"
            bad.add(f"{unit} {line}", problem)
