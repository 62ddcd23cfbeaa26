"""Delimited text: commas, semicolons, tabs, bars or runs of spaces."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from peergrad.data import limits
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import SEPARATORS, Line, is_number, records
from peergrad.data.reading.formats.base import Preamble, TextFormat
from peergrad.data.reading.headers import ColumnOrder, Headers
from peergrad.data.reading.layout import Hints, Layout, sniff
from peergrad.data.reading.records import RecordReader
from peergrad.data.reading.rows import Rows


class DelimitedText(TextFormat):
    name = "table"
    rank = 9  # any text can be read as a table

    def suits(self, lines: Sequence[str]) -> bool:
        return True

    def reader(self, origin: str, lines: Sequence[str], hints: Hints) -> "TableReader":
        lines = _under_one_header(lines, hints)
        return TableReader(origin, lines, sniff(origin, lines, hints), hints)


class TableReader(RecordReader):
    """A later header may bring another separator."""

    def __init__(self, origin: str, lines: Sequence[str], layout: Layout, hints: Hints) -> None:
        super().__init__(origin, layout, hints)
        limits.check_shape(origin, hints.lines - layout.first_line, layout.width)
        self._separator, self._multiline = layout.separator, not hints.streamed
        self._latest = (0, "")  # the line that was read last, and its number
        top = lines[: layout.first_line - 1]
        self._header_at = layout.header_line - 1 if layout.names else len(top)
        self.heading = [*top[: self._header_at], *filter(str.strip, top[self._header_at :])]
        others = self.heading[: self._header_at] + self.heading[self._header_at + 1 :]
        self._preamble = Preamble(top, others if layout.names or hints.streamed else ())

    def read(self, lines: Iterable[str], bad: BadRows) -> Rows:
        return self.rows(self._records(self._noted(lines), bad), bad)

    def _noted(self, lines: Iterable[str]) -> Iterator[str]:
        for numbered in enumerate(self._preamble.blanked(lines), 1):
            self._latest = numbered
            yield numbered[1]

    def _records(self, lines: Iterator[str], bad: BadRows) -> Iterator[Line]:
        separator, before = None, 0
        while separator != self._separator:
            separator = self._separator
            for record in records(lines, separator, multiline=self._multiline):
                yield Line(before + record.line, record.cells) if before else record
                if separator != self._separator:
                    before = self._latest[0]
                    break

    def _take_header(self, record: Line) -> bool:
        number, line = self._latest
        if not super()._take_header(record):
            if number != record.line or not (found := _header(self._headers, line, self._order)):
                return False
            self._separator, self._order = found
        self.heading = [
            *self.heading[: self._header_at],
            line,
            *self.heading[self._header_at + 1 :],
        ]
        return True


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    """The line's cells by each separator."""
    for separator in SEPARATORS + " ":
        for _, cells in records([line], separator):
            yield separator, cells


def _header(headers: Headers, line: str, current: ColumnOrder) -> tuple[str, ColumnOrder] | None:
    """The separator and the order of a line that is a header."""
    for separator, cells in _splits(line) if headers.are_named_in(line) else ():
        if order := headers.recognise(cells, current):
            return separator, order
    return None


def _under_one_header(lines: Sequence[str], hints: Hints) -> Sequence[str]:
    """A sample that has one layout: the titles, and the first header with rows under it."""
    top = [line for line in lines[hints.skip or 0 :] if line.strip()][:1]
    cells = max((cells for line in top for _, cells in _splits(line)), key=len, default=[])
    names = hints.columns or ([] if any(map(is_number, cells)) else cells)
    headers, order = Headers(names, hints.used or names), ColumnOrder(len(names))
    starts = [at for at, line in enumerate(lines) if _header(headers, line, order)]
    if len({lines[at] for at in starts}) < 2 or 2 * len(starts) > len(lines) + 1:
        return lines
    spans = pairwise([*starts, len(lines)])
    start, stop = max(spans, key=lambda span: min(span[1] - span[0], 3))
    return [*lines[: starts[0]], *lines[start:stop]]
