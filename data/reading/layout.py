"""Works out from a table's first lines how it is written: separator, title, header, decimals."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading import times
from peergrad.data.reading.dialect import Line, find_separator, is_number, records, usual_width
from peergrad.data.reading.rows import PLACEHOLDERS, Decimal, folded, listed, parse_cell, quoted

SAMPLE_CELLS = 20_000  # looked at one by one
MOST_UNIT_ROWS = 3
FEWEST_AMOUNTS = 10  # beside typed numbers, fewer texts such as "1,2" are lists or names

_WITH_COMMA = re.compile(r"[^\w,.]{0,3}\d[\d.\s']*,\d+([eE][+-]?\d+)?[^\w,.]{0,2}")
_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2},\d{3}\D*")
_WITH_POINT = re.compile(r"\D?[\d,]*\.\d+\D?")


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is opened."""

    separator: str | None = None
    decimal: Decimal | None = None
    header: bool | None = None
    skip: int | None = None
    charset: str | None = None
    sheet: str | int | None = None
    bad_rows: Literal["error", "skip"] | None = None
    names: Sequence[str] = ()  # that a header would hold
    follows: bool = False  # it comes after a training file, whose hints may not all suit it
    lenient: bool = False  # a doubtful first line is a row, to be skipped if it is bad
    lines: int = 1  # of a whole file, so that one too large is refused unread
    streamed: bool = False  # lines come a few at a time, so no row goes on over several
    columns: Sequence[str] = ()  # that a stream's rows are to have
    used: Collection[str] = ()  # of those, the ones that the agents' model needs


@dataclass(frozen=True)
class Layout:
    separator: str  # " " stands for any run of spaces and tabs; "" if it is not delimited text
    decimal: Decimal | None  # None if the first rows don't show it
    width: int  # without the empty cells of rows that end in a separator
    first_line: int  # of the rows
    names: list[str] | None
    titles: int  # lines passed over above the header or the rows
    header_line: int
    units: int  # rows passed over under the header


def sniff(origin: str, lines: Sequence[str], hints: Hints) -> Layout:
    start = (hints.skip or 0) + 1
    separator = hints.separator
    if separator is None or (hints.follows and not any(separator in line for line in lines)):
        separator = find_separator(origin, lines, start)
    return arrange(origin, list(records(lines, separator, start)), hints, separator)


def arrange(origin: str, found: Sequence[Line], hints: Hints, separator: str = ",") -> Layout:
    """The layout of a table that starts with these records."""
    if not found:
        raise InputError(f"{origin} has no rows.")
    width = usual_width(found)
    limits.check_shape(origin, len(found), width)
    titles, names = _head(origin, found, width, hints)
    body = found[titles + (names is not None) :]
    if not body:
        raise InputError(f"{origin} has a header, but no rows.")
    units = _unit_rows(body, names) if names else 0
    body = body[units:]
    tops = [names or [], *(record.cells for record in body if len(record.cells) == width)]
    fewest = 1 if names or hints.follows else max(1, len(hints.names))
    while width > fewest and not any(c[width - 1].strip() for c in tops if c):
        width -= 1
    decimal = hints.decimal or find_decimal(origin, body)
    names = names and names[:width]
    return Layout(separator, decimal, width, body[0].line, names, titles, found[titles].line, units)


def _unit_rows(body: Sequence[Line], names: Sequence[str]) -> int:
    """How many rows under the header only say more of the columns, as "m/s" and "Avg" do."""
    width, named = len(names), {*map(folded, names)} - {""}
    below = [cells for _, cells in body[:50] if len(cells) == width and any(map(is_number, cells))]
    for count, (_, cells) in enumerate(body[:MOST_UNIT_ROWS]):
        if len(cells) != width or not below or any(map(is_number, cells)):
            return count
        if 2 * len(named.intersection(map(folded, cells))) > len(named):
            return count  # another header, as after a log that was rotated while empty
        columns = zip(map(str.strip, cells), zip(*below, strict=True), strict=True)
        words = [(word, column) for word, column in columns if _is_word(word)]
        is_row = any(word in map(str.strip, column) for word, column in words)
        is_row = is_row or bool(np.isfinite(times.of_words([word for word, _ in words])).any())
        over_numbers = [word for word, column in words if _are_numbers(column)]
        if is_row or not set(map(str.casefold, over_numbers)) - PLACEHOLDERS:
            return count
    return MOST_UNIT_ROWS


def _are_numbers(column: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, column)) > len(column)


def _is_word(cell: str) -> bool:
    return isinstance(parse_cell(cell), str) and not is_number(cell)


def _head(
    origin: str, found: Sequence[Line], width: int, hints: Hints
) -> tuple[int, list[str] | None]:
    """How many records are titles, and the header if one follows them."""
    titles = 0
    while hints.skip is None and titles < len(found) - 1 and _is_title(found, titles, width):
        titles += 1
    top, body = found[titles], found[titles + 1 :]
    rows = [r.cells for r in body if len(r.cells) == width][: max(5, SAMPLE_CELLS // width)]
    cells = list(top.cells)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if len(cells) == width - 1 and rows:
        if not any(row[-1].strip() for row in rows):
            cells.append("")  # only the rows end in a separator
        elif len({row[0] for row in rows if "." not in row[0]}) == len(rows):
            cells.insert(0, "")  # R gives its row names no heading
    header = None if hints.follows else hints.header
    if header is None:
        header = _is_header(origin, Line(top.line, cells), rows, hints)
    if header and len(cells) != width:
        raise InputError(
            f"{origin}, line {top.line}: the header has {len(cells)} names, but most rows have "
            f"{width} cells.\nFix it, or set data.separator, or data.skip if it is a title."
        )
    return titles, cells if header else None


def _is_title(found: Sequence[Line], at: int, width: int) -> bool:
    record, under = found[at], found[at + 1 : at + 20]
    fits = len(record.cells) == width
    if fits and record.cells[0].startswith("#") and width > 1:  # annotations, or else the header
        plain = next((each for each in under if not "".join(each.cells[:1]).startswith("#")), None)
        if plain and len(plain.cells) == width and _are_names(plain, found):
            return True
    if not record.cells or (fits and record.filled > max(1, width / 2)) or width == 1:
        return False
    if not fits and record.cells[0].startswith(("#", "%", "@", "sep=")):
        return True
    if record.filled == 1 and _is_word(record.cells[0]) and (width > 2 or not fits):
        return True
    # Anything less than a row is a title when a row of names comes under it.
    full = (r for r in under if len(r.cells) == width and r.filled > max(1, width / 2))
    below = next(full, None)
    if below is None or _are_names(below, found):
        return below is not None
    if len(record.cells) >= width - 1 or not any(map(_is_word, record.cells)):
        return False
    # With no header: a few words, or words among numbers, where a header would have only names.
    if any(map(is_number, record.cells)):
        return not any(map(_is_word, below.cells))
    return 2 * len(record.cells) <= width


def _are_names(record: Line, found: Sequence[Line]) -> bool:
    return not any(map(is_number, record.cells)) and any(map(is_number, found[-1].cells))


def _is_header(origin: str, top: Line, rows: Sequence[list[str]], hints: Hints) -> bool:
    cells = [cell.strip() for cell in top.cells]
    filled = [cell for cell in cells if cell]
    expected = set(map(folded, hints.names))
    known = [cell for cell in filled if folded(cell) in expected and not is_number(cell)]
    numeric_names = len(expected) > 1 and expected >= set(map(folded, filled))
    if known and (numeric_names or 2 * len(known) >= min(len(filled), len(expected))):
        return True
    counted = [cell for cell in filled if not _is_word(cell)]
    if len(counted) > 2 and counted == [str(number) for number in range(len(counted))]:
        tidy = all(cell.strip().isdecimal() for row in rows for cell in row[: len(counted)])
        if len(counted) > 5 or not tidy:
            return True  # pandas numbers the columns that have no names
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    pairs = list(zip(cells, columns, strict=False))
    over_numbers = [c for c, below in pairs if c and _are_numbers(below)]
    words = [cell for cell in over_numbers if _is_word(cell)]
    recurs = any(folded(cell) in map(folded, below) for cell, below in pairs if _is_word(cell))
    if words and not any(map(is_number, cells)):
        return True
    if words and not recurs and 2 * len(words) > len(over_numbers):
        return True
    if not words and not recurs and over_numbers and len(rows) >= 20:
        # As in "400,410,kind": numbers for names, and a word that its few classes never repeat.
        words = [c for c, below in pairs if _is_word(c) and 10 * len(set(below)) <= len(below)]
    if words and hints.header is None and not (hints.follows or hints.lenient):
        raise InputError(
            f"{origin}, line {top.line}: {listed(words, 3)} is unlike the cells below it. "
            "Is this line a header?\nSet data.header to true or false, or fix the row."
        )
    if words:
        return bool(hints.header)
    return not (hints.follows or over_numbers or recurs or any(map(is_number, cells)))


def find_decimal(origin: str, body: Sequence[Line]) -> Decimal | None:
    """None if no number among these rows shows it. A cell that is no plain text has no say."""
    typed = any(type(cell) is not str for record in body[:100] for cell in record.cells)
    cells = [
        (line, cell.strip())
        for line, row in body
        for cell in row
        if type(cell) is str and ("." in cell or "," in cell)
    ]
    commas = [(line, cell) for line, cell in cells if "," in cell and _WITH_COMMA.fullmatch(cell)]
    if typed and len({cell for _, cell in commas}) < FEWEST_AMOUNTS:
        return "."
    if not commas:
        return "." if any(map(is_number, {cell for _, cell in cells})) else None
    certain = sum(not _THOUSANDS.fullmatch(cell) for _, cell in commas)
    points = sum(
        bool(_WITH_POINT.fullmatch(cell)) and isinstance(parse_cell(cell, ","), str)
        for _, cell in cells
    )
    if certain or points:
        return "," if certain > points else "."
    line, cell = commas[0]
    raise InputError(
        f"{origin}, line {line}: the comma in {quoted(cell)} may mark decimals or thousands.\n"
        'Set data.decimal = "," for decimals, or "." for thousands.'
    )
