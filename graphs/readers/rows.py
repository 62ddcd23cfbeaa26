"""A text file as rows of cells that remember their line. Edges, positions and matrices share it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import isfinite, nan
from sys import intern
from typing import NamedTuple

import numpy as np

from peergrad.base.arrays import Array
from peergrad.base.errors import InputError
from peergrad.base.text import counted
from peergrad.data.reading.dialect import BAD_QUOTING, find_separator, records
from peergrad.data.reading.rows import parse_cell
from peergrad.graphs.network import MAX_EDGES

MAX_LINES = MAX_EDGES + 1000  # with room for comments
MAX_CELLS = 5_000_000
MAX_LINE_LENGTH = 100_000
MAX_TITLE_ROWS = 10

# A spreadsheet's #N/A or #REF! is a broken cell, not a comment.
_COMMENT = re.compile(r'^\s*"?(#(?!N/A|[A-Z/0]+[!?])|%|sep=)|\s#(\s|$)')
_ONLY_NUMBERS = re.compile(r"[-+.,\deE\s]*")
_ATTRIBUTES = re.compile(r"([\t ,;|])\{([^\s{}]+:.*|'.*)?\}$")  # an edge's, from networkx
_TUPLE = re.compile(r"\((-?\d+|'\w*')(, (-?\d+|'\w*'))+\)")  # and the nodes of its grids
_ONE_CELL = re.compile(r'"[^"]*"|[^\s,;|]*')
_ARROWS = {"-", "--", "->", "<->"}


class TextRow(NamedTuple):
    line: int
    cells: tuple[str, ...]

    def refuse(self, cause: str) -> InputError:
        return InputError(f"line {self.line}: {cause}")

    def quoted(self) -> str:
        text = " ".join(self.cells)
        return repr(text if len(text) <= 50 else text[:47] + "...")


@dataclass(frozen=True)
class TextRows:
    rows: list[TextRow]
    spaced: bool  # cells are separated by spaces, so a name with a space in it falls in two
    annotated: frozenset[int] = frozenset()  # the lines that ended in networkx's attributes

    @cached_property
    def width(self) -> int:
        """The commonest number of cells; in a tie, that of the later rows."""
        return Counter(len(row.cells) for row in reversed(self.rows)).most_common(1)[0][0]


def split_rows(text: str, separator: str | None = None) -> TextRows:
    """Leaves out comments and empty rows, and empty columns."""
    lines, before_attributes = _lines(text)
    if separator is None and len(marks := set(before_attributes.values())) == 1:
        separator = marks.pop()
    if separator is None:
        # A count, or a node with no neighbours, stands alone and says nothing of the separator.
        split = [line for line in lines if not _ONE_CELL.fullmatch(line)]
        separator = find_separator("the file", split[:: len(split) // 200 + 1])
    if separator == "\t":  # numbers may be typed with tabs here and spaces there
        lines = [
            "\t".join(line.split()) if " " in line and _ONLY_NUMBERS.fullmatch(line) else line
            for line in lines
        ]
    rows, count = [], 0
    for line, found in records(lines, separator, multiline=separator != " "):
        if not found:
            raise InputError(f"line {line}: {BAD_QUOTING}.")
        if (count := count + len(found)) > MAX_CELLS:
            raise InputError(f"line {line}: the file has over {MAX_CELLS:,} cells, the limit.")
        cells = [intern(cell.strip()) for cell in found if separator != " " or cell not in _ARROWS]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(TextRow(line, tuple(cells)))
    if not rows:
        raise InputError("the file is empty, or holds only comments.")
    empty = set(range(max(len(row.cells) for row in rows)))
    for row in takewhile(lambda _: empty, rows):
        empty.difference_update(k for k, cell in enumerate(row.cells) if cell)
    if empty:
        rows = [
            TextRow(line, tuple(cell for k, cell in enumerate(cells) if k not in empty))
            for line, cells in rows
        ]
    return TextRows(rows, separator == " ", frozenset(before_attributes))


def number(cell: str) -> float | None:
    """The finite number in a cell, which may have a decimal comma or be a fraction."""
    top, slash, bottom = cell.partition("/")
    value = _value(top) / (_value(bottom) or nan) if slash else _value(top)
    return value if isfinite(value) else None


def _value(text: str) -> float:
    value = parse_cell(text, "," if "," in text else ".")
    return nan if isinstance(value, str) else value


def numbers(rows: list[TextRow], columns: list[int]) -> Array:
    """Those columns of every row, or a refusal that names the first cell that is no number."""
    values = np.empty((len(rows), len(columns)))
    marks: set[str] = set()
    for index, row in enumerate(rows):
        cells = [row.cells[column] for column in columns]
        parsed = [number(cell) for cell in cells]
        if None in parsed:
            raise row.refuse(f"{cells[parsed.index(None)][:40]!r} is not a number.")
        marks.update(mark for mark in ".," if mark in "".join(cells))
        if len(marks) > 1:
            raise row.refuse("numbers have both points and commas; use one, for decimals only.")
        values[index] = parsed
    return values


def check_width(rows: list[TextRow], width: int, fix: str) -> None:
    for row in rows:
        if len(row.cells) != width:
            cells = counted(len(row.cells), "cell")
            raise row.refuse(f"{row.quoted()} has {cells}, not {width}.\n{fix}")


def skipped(rows: list[TextRow]) -> list[str]:
    return [f"took line {row.line} for a title or header: {row.quoted()}" for row in rows]


def _lines(text: str) -> tuple[list[str], dict[int, str]]:
    """Without comments or attributes; and by line, the separator that stood before attributes."""
    if text.count("\n") > MAX_LINES:
        raise InputError(f"the file has more than {MAX_LINES:,} lines, which is the limit.")
    lines, before_attributes = [], {}
    for number, line in enumerate(text.split("\n"), start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"line {number} is longer than {MAX_LINE_LENGTH:,} characters.")
        line = line.strip(" \x1a")
        if comment := _COMMENT.search(line):
            line = line[: comment.start()].rstrip(" ")
        if line.endswith("}") and (attributes := _ATTRIBUTES.search(line)):
            line, before_attributes[number] = line[: attributes.start()], attributes[1]
        if "(" in line and '"' not in line:
            line = _TUPLE.sub(r'"\g<0>"', line)
        lines.append(line)
    return lines, before_attributes
