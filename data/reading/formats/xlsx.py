"""Excel workbooks, read by openpyxl. A formula counts as the value that was saved with it."""

import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice
from typing import Any

from peergrad.base.errors import InputError
from peergrad.base.notes import note
from peergrad.base.text import printable
from peergrad.data import limits
from peergrad.data.reading.cells import Typed
from peergrad.data.reading.dialect import SAMPLE_LINES, Line
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.records import read_records
from peergrad.data.reading.rows import Rows, folded, listed, quoted

MAX_SHEET_ROWS = 2**20  # as in Excel
SHEET_SAMPLE_ROWS = 100


class Workbook(DataFormat):
    name = "xlsx"
    rank = 0

    def recognises(self, file: DataFile) -> bool:
        return "xl/workbook.xml" in file.members

    def read(self, file: DataFile) -> Rows:
        import openpyxl

        size = sum(file.members.values())
        limits.check_size(file.origin, size, limits.MAX_DOCUMENT_BYTES)
        limits.check_expansion(file.origin, file.path.stat().st_size, size)
        try:
            _check_markup(file)
            with file.path.open("rb") as stored, warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(stored, True, data_only=True, keep_links=False)
                return _read_book(file, book)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl has no error of its own for a damaged file
            raise InputError(
                f"{file.origin} can't be read as a workbook: {printable(error)[:200]}.\n"
                "Save it again, or save its sheet as CSV."
            ) from None


def _check_markup(file: DataFile) -> None:
    depth = 0

    def enter(*_: object) -> None:
        nonlocal depth
        if (depth := depth + 1) > limits.MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {limits.MAX_DEPTH} levels")

    def leave(_: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse_entities(*_: object) -> None:
        raise ValueError("it declares XML entities, which no spreadsheet does")

    from xml.parsers import expat

    with zipfile.ZipFile(file.path) as archive:
        for name in file.members:
            if name.endswith((".xml", ".rels")):
                parser = expat.ParserCreate()
                parser.StartElementHandler, parser.EndElementHandler = enter, leave
                parser.EntityDeclHandler = refuse_entities
                parser.ParseFile(archive.open(name))


def _read_book(file: DataFile, book: Any) -> Rows:
    sheet = _sheet(file, book.worksheets)
    found = _records(file.origin, sheet, file.hints.skip or 0)
    if not (start := list(islice(found, SAMPLE_LINES))):
        raise InputError(f"{file.origin} has no rows in sheet {quoted(sheet.title)}.")
    # A sheet has no width of its own: a row ends with its last filled cell.
    full = [record for record in start if record.filled > 1] or start
    margin = min(next(n for n, cell in enumerate(cells) if cell) for _, cells in full)
    width = max(len(cells) for _, cells in start)

    def padded(record: Line) -> Line:
        return Line(record.line, (record.cells + [""] * (width - len(record.cells)))[margin:])

    rows = read_records(
        file.origin, map(padded, chain(start, found)), file.hints, file.bad_rows, "row"
    )
    if len(book.worksheets) == 1 or file.hints.sheet is not None:
        return rows
    text = (
        f"Read sheet {quoted(sheet.title)} of {listed(book.sheetnames)}; data.sheet picks another"
    )
    return replace(rows, notes=[note("sheet", text), *rows.notes])


def _sheet(file: DataFile, sheets: list[Any]) -> Any:
    """By default the first visible one that is about as full as any: not a cover, or notes."""
    if (wanted := file.hints.sheet) is None:
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        starts = (islice(_records(file.origin, sheet, 0), SHEET_SAMPLE_ROWS) for sheet in sheets)
        sizes = [sum(record.filled for record in start) for start in starts]
        return next(
            sheet for sheet, size in zip(sheets, sizes, strict=True) if 2 * size >= max(sizes)
        )
    titles = [sheet.title for sheet in sheets]
    if folded(str(wanted)) in (keys := [*map(folded, titles)]):
        return sheets[keys.index(folded(str(wanted)))]
    if isinstance(wanted, int) and 0 <= wanted < len(sheets):
        return sheets[wanted]
    raise InputError(
        f"data.sheet = {wanted!r} is not in {file.origin}, which has {listed(titles)}."
    )


def _records(origin: str, sheet: Any, skip: int) -> Iterator[Line]:
    sheet.reset_dimensions()  # some programs state a wrong size
    cells_seen = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells_seen += len(values)
        if number > MAX_SHEET_ROWS or cells_seen > limits.MAX_SHEET_CELLS:
            raise InputError(
                f"{origin} has more than {MAX_SHEET_ROWS:,} rows or {limits.MAX_SHEET_CELLS:,} "
                "cells in a sheet, which is the limit. Save it as CSV."
            )
        cells = ["" if value is None else _text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells and number > skip:
            yield Line(number, cells)


def _text(value: object) -> str:
    value = value.total_seconds() if isinstance(value, timedelta) else value
    return Typed(value) if type(value) in (int, float) else str(value).strip()
