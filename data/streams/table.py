"""A stream of delimited text or JSON arrays. At each header, columns are matched by name anew."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from peergrad.base.errors import InputError
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import SEPARATORS, Line, is_number, records
from peergrad.data.reading.formats.json_lines import array_records, line_values
from peergrad.data.reading.headers import ColumnOrder, Headers
from peergrad.data.reading.layout import arrange, find_decimal, sniff
from peergrad.data.reading.rows import Rows, folded, listed, quoted
from peergrad.data.section import DataSection
from peergrad.data.streams.base import ORIGIN, Names, rows_of_cells

ARRAYS = ""  # in place of a separator: each line is a JSON array
_SOUGHT_NAMES = 16  # a line with none of these is no header, which is quick to tell


def _records(lines: Sequence[str], separator: str, first_line: int = 1) -> Iterator[Line]:
    """One for each line that is meant as a row. That of a broken one has no cells."""
    if separator != ARRAYS:
        yield from records(lines, separator, first_line, multiline=False)
        return
    for number, line in enumerate(lines[first_line - 1 :], first_line):
        bad = BadRows(ORIGIN, skip=True)
        yield from array_records(line_values([(number, line)], bad), bad)
        if bad.count:
            yield Line(number, [])


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """The line's cells by each separator."""
    for separator in [ARRAYS] * line.lstrip().startswith("[") + [*SEPARATORS, " "]:
        for _, cells in _records([line], separator):
            yield separator, cells


class _Header(NamedTuple):
    line: str  # empty if the stream has none
    separator: str
    order: ColumnOrder


class _HeaderLines(Headers):
    """Knows a header with any separator."""

    def __init__(self, names: Names) -> None:
        super().__init__(*names)
        words = [re.escape(name.split()[0]) for name in sorted(self.used) if name]
        words = [word for word in words if not is_number(word)][-_SOUGHT_NAMES:]
        self._sought = re.compile(rf"(?<!\w)(?:{'|'.join(words) or '(?!)'})(?!\w)")

    def of_line(self, line: str, current: ColumnOrder | None = None) -> _Header | None:
        for separator, cells in _splits(line) if self._sought.search(folded(line)) else ():
            if order := self.recognise(cells, current):
                return _Header(line, separator, order)
        return None


class TableParser:
    def __init__(
        self, section: DataSection, lines: list[str], agreed: Names, arrays: bool = False
    ) -> None:
        self._section = section
        lines = _under_one_header(lines, agreed if agreed.columns else _on_top(section, lines))
        hints = replace(section.hints, lenient=True, names=agreed.columns or section.hints.names)
        if arrays:
            found = [row for row in _records(lines, ARRAYS, (hints.skip or 0) + 1) if row.cells]
            layout = arrange(ORIGIN, found, replace(hints, skip=0), ARRAYS)
        else:
            layout = sniff(ORIGIN, lines, hints)
        self._decimal, self._titles = layout.decimal, lines[: layout.first_line - 1]
        # Rows that end in a separator have a last cell that is no column.
        body = [row.cells for row in _records(lines, layout.separator, layout.first_line)]
        self._decimal_is_known = bool(section.decimal) or any(map(_has_fraction, body))
        padded = not any(cells[-1].strip() for cells in (layout.names or [], *body) if cells)
        width = layout.width - (padded and layout.width > 1)
        own = layout.names and layout.names[:width]
        given = section.columns if len(section.columns or ()) == width else None
        self._names = list(own or given or ())
        if agreed.columns and (own or len(agreed.columns) == width):
            self._names = list(agreed.columns)
        self._headers = _HeaderLines(Names(self._names, agreed.used or self._names))
        self._header = _Header("", layout.separator, ColumnOrder(width, [*range(width)]))
        if own:
            line = next(line for line in reversed(self._titles) if line.strip())
            self._header = self._header._replace(line=line)
            if agreed.columns and own != self._names:
                order = self._by_name(own)._replace(width=width)
                self._header = self._header._replace(order=order)
            self._titles = self._titles[: self._titles.index(line)]
        self._first_header, self._passed_over = self._header, set(self._titles)

    def _by_name(self, cells: list[str]) -> ColumnOrder:
        order = self._headers.order(cells)
        if 2 * len(absent := self._headers.absent(order)) >= len(self._headers.used):
            raise InputError(
                f"The stream lacks the columns {listed(absent)}. Its header has {listed(cells)}."
            )
        return order

    @property
    def heading(self) -> list[str]:
        return [*self._titles, self._header.line] if self._header.line else self._titles

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        good = []
        for line in lines:
            if line in self._passed_over or self._take_header(line):
                continue
            _, separator, order = self._header
            for _, cells in _records([line], separator):
                if (arranged := order.arrange(cells)) is not None:
                    good.append(arranged)
                else:
                    problems.append(f"{quoted(line)} does not have {order.width} cells")
        if not self._decimal_is_known and any(map(_has_fraction, good)):
            try:
                self._decimal = find_decimal(ORIGIN, [Line(0, cells) for cells in good])
                self._decimal_is_known = True
            except InputError:
                doubtful = "a comma may mark decimals or thousands, so set data.decimal"
                problems += [doubtful] * sum(map(_has_fraction, good))
                good = [cells for cells in good if not _has_fraction(cells)]
        return rows_of_cells(self._section, good, self._names, self._decimal)

    def _take_header(self, line: str) -> bool:
        if line and line == self._first_header.line:
            self._header = self._first_header
        elif header := self._headers.of_line(line, self._header.order):
            self._header = header
        else:
            return False
        return True

    @property
    def absent(self) -> list[str]:
        return self._headers.absent(self._header.order) if self._names else []


def _has_fraction(cells: list[str]) -> bool:
    """An idle machine writes only zeros, which don't show the decimal mark."""
    return any(("," in cell or "." in cell) and is_number(cell) for cell in cells)


def _on_top(section: DataSection, lines: list[str]) -> Names:
    """The names that a header would hold, if the first line is one."""
    top = [line for line in lines[section.skip or 0 :] if line.strip()][:1]
    splits = (cells for line in top for _, cells in _splits(line))
    cells = section.columns or max(splits, key=len, default=[])
    names = [] if any(map(is_number, cells)) else cells
    return Names(names, names)


def _under_one_header(lines: list[str], names: Names) -> list[str]:
    """The longest run of rows, with its header and the titles: a sample that has one layout."""
    headers = _HeaderLines(names)
    found = ((at, headers.of_line(line)) for at, line in enumerate(lines))
    starts = [at for at, header in found if header]
    if len({lines[at] for at in starts}) < 2 or 2 * len(starts) > len(lines) + 1:
        return lines
    start, stop = max(pairwise([*starts, len(lines)]), key=lambda span: span[1] - span[0])
    return lines[: starts[0]] + lines[start:stop]
