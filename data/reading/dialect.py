"""Splits lines into cells: the one sniffer and row parser, for files, streams and graphs."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from peergrad.data import limits
from peergrad.data.reading.rows import parse_cell

SAMPLE_LINES = 1000
SAMPLE_CHARS = 2**20
SEPARATORS = "\t;|,"  # the comma last: it also turns up inside numbers
MOST_ROWS = 0.9
BAD_QUOTING = "a quotation mark is not closed, or text follows it"

_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])(\s|$)")
csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_LINE_CHARS))


class Line(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]  # perhaps with spaces around them. None at all if the quoting is bad

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def sample(lines: Iterable[str], skip: int | None = None) -> list[str]:
    """The first lines: those to `skip`, and enough to tell how the rest are written."""
    taken = list(islice(lines := iter(lines), skip or 0))
    size = filled = 0
    for line in islice(lines, 100 * SAMPLE_LINES):
        taken.append(line)
        size, filled = size + len(line), filled + bool(line.strip())
        if filled >= SAMPLE_LINES or (size > SAMPLE_CHARS and filled > 5):
            break
    return taken


def records(
    lines: Iterable[str], separator: str, first_line: int = 1, multiline: bool = True
) -> Iterator[Line]:
    """The rows among lines without their ends. Empty rows and `#` comments are passed over.

    A `separator` of " " is any run of spaces and tabs. If `multiline`, a quoted cell may go on
    over several lines.
    """
    numbered = islice(enumerate(lines, 1), first_line - 1, None)
    blank, spaced = ' \t\r\n\xa0\x1a"' + separator, separator == " "
    for number, line in numbered:
        if not line.lstrip(blank) and line.count('"') % 2 == 0:
            continue
        comment = line[0] == "#" and (spaced or separator not in line)
        if comment and not _SPREADSHEET_ERROR.match(line):
            continue
        if spaced:
            line = line.replace("\t", " ").strip()
        if '"' not in line:
            cells = line.split(separator)
            yield Line(number, list(filter(None, cells)) if spaced else cells)
            continue
        closed, unclosed = _quoting(separator)
        last, more, size = line, [], 0
        while not (whole := closed.fullmatch(last)) and multiline and unclosed.fullmatch(last):
            if size > limits.MAX_LINE_CHARS or (after := next(numbered, None)) is None:
                break
            more.append(after[1])
            last, size = '"' + after[1], size + len(after[1]) + 1
        yield Line(number, _unquoted("\n".join([line, *more]), separator) if whole else [])
        if more and not whole:  # only the first line is lost
            for offset, cells in records(more, separator, multiline=False):
                yield Line(number + offset, cells)


@cache
def _quoting(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A whole row, and one that ends inside quotes.

    The csv module is either lax, and joins stray text to a quoted cell, or so strict that it
    refuses a space after the closing quote.
    """
    mark, inside = re.escape(separator), '(?:[^"]++|"")*+'
    pad = "" if separator == " " else " *+"
    cell = f' *+(?:"{inside}"{pad}|[^"{mark}][^{mark}]*+|)'
    before = f"(?:{cell}{mark})*+"
    return re.compile(before + cell), re.compile(f'{before} *+"{inside}')


def _unquoted(row: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def usual_width(found: Sequence[Line]) -> int:
    widths = Counter(len(record.cells) for record in found)
    return max(1, max(widths, key=lambda width: (widths[width] * (width > 1), width)))


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    values = parse_cell(cell, "."), parse_cell(cell, ",")
    return any(isinstance(value, float) and value == value for value in values)


def find_separator(origin: str, lines: Sequence[str], first_line: int = 1) -> str:
    """Of those that give most rows one width, the one that leaves the most numbers whole.

    The sniffers of libraries miss it in about half of the tables whose cells are padded.
    """
    shares, numbers, split = {}, {}, {}
    for separator in SEPARATORS + " ":
        if any(line.count(separator) > 20 * limits.MAX_COLUMNS for line in lines):
            limits.check_shape(origin, 1, max(line.count(separator) for line in lines))
        found = list(records(lines, separator, first_line))
        if found and (width := usual_width(found)) > 1:
            regular = [record.cells for record in found if len(record.cells) == width]
            shares[separator] = len(regular) / len(found)
            split[separator] = sum(len(record.cells) > 1 for record in found) / len(found)
            last = regular[1:][-10:] or regular  # the first may be a header
            numbers[separator] = sum(is_number(c) for row in last for c in row[:200]) / len(last)
    space = shares.pop(" ", 0.0)
    best = max(shares.values(), default=0.0)
    if not shares and split.get(" ", 0.0) > 0.5:  # rows of any length, such as lists of neighbours
        return " "
    if best < MOST_ROWS * space and space > 0.5:
        rival = max(shares, key=shares.__getitem__)
        if numbers[" "] > numbers[rival] and numbers[" "] >= 1:
            return " "
    contenders = [separator for separator, share in shares.items() if share >= 0.7 * best]
    return max(contenders, key=lambda key: (numbers[key], shares[key]), default=",")
