"""Delimited text, and what other formats of rows share with it."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from peergrad.base.notes import note
from peergrad.base.text import counted
from peergrad.data import limits
from peergrad.data.reading.cells import BadRows, columns_of
from peergrad.data.reading.dialect import BAD_QUOTING, Line, records
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.headers import under_first_header
from peergrad.data.reading.layout import Layout, sniff
from peergrad.data.reading.rows import Rows, folded, table

SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})


class DelimitedText(DataFormat):
    name = "table"
    rank = 9  # any text can be read as a table

    def recognises(self, file: DataFile) -> bool:
        return True

    def read(self, file: DataFile) -> Rows:
        layout = sniff(file.origin, file.first_lines, file.hints)
        limits.check_shape(file.origin, file.line_count - layout.first_line, layout.width)
        found = records(file.lines(), layout.separator, layout.first_line)
        return read_records(file.origin, found, layout, file.bad_rows)


def fitting(found: Iterable[Line], layout: Layout, bad: BadRows, unit: str) -> Iterator[Line]:
    """The records that have the table's width, apart from empty cells at their end."""
    width = layout.width
    for record in found:
        line, cells = record
        if len(cells) == width:
            yield record
        elif not cells:
            bad.add(f"{unit} {line}", BAD_QUOTING, 'Fix that row; inside quotes, write " as ""')
        elif len(cells) > width and not "".join(cells[width:]).strip():
            yield Line(line, cells[:width])
        else:
            problem = f"{counted(len(cells), 'cell')}, where most rows have {width}"
            other = f"set data.separator if it is not {layout.separator!r}"
            bad.add(
                f"{unit} {line}", problem, "Fix that row" + f", {other}" * bool(layout.separator)
            )


def read_records(
    origin: str, found: Iterable[Line], layout: Layout, bad: BadRows, unit: str = "line"
) -> Rows:
    line_of_row, headers = array("i"), list[int]()
    if layout.names:
        found = under_first_header(found, layout.names, bad, unit, headers)

    def cells() -> Iterator[list[str]]:
        for line, row in fitting(found, layout, bad, unit):
            line_of_row.append(line)
            yield row

    columns, names = columns_of(origin, cells(), layout.decimal), layout.names
    said = [
        (layout.titles, "titles", f"Passed over {counted(layout.titles, 'title line')}"),
        (layout.decimal == ",", "decimal-comma", "Read commas as decimal marks"),
        (headers, "headers", f"Matched the columns at {counted(len(headers), 'later header')}"),
    ]
    notes = [note(code, text) for applies, code, text in said if applies]
    notes += bad.notes(len(line_of_row))
    while len(columns) > 1 and not (names and names[-1].strip()) and columns[-1].missing.all():
        columns.pop()  # rows that end in a separator
        names = names and names[:-1]
    rows = table(origin, columns, names, layout.decimal)
    return _without_summary_row(
        replace(rows, locate=lambda row: f"{unit} {line_of_row[row]}", notes=notes)
    )


def _without_summary_row(rows: Rows) -> Rows:
    """Spreadsheets often end in a row of totals, which is no sample."""
    first, last = next(iter(rows.columns.values())), len(rows) - 1
    if first.codes is None or folded(first.text(last)).rstrip(":") not in SUMMARY_ROWS:
        return rows
    if last < 2 or (first.codes == first.codes[last]).sum() > 1:
        return rows
    text = f"Left out the last row, {first.text(last)!r}, as a summary of the others"
    return replace(rows.take(np.arange(last)), notes=[*rows.notes, note("summary-row", text)])
