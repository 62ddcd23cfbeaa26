"""Weka's ARFF, with the names and types that it declares.

SciPy's reader is not used: it refuses strings, sparse rows and accents, and names no line.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from peergrad.base.errors import InputError
from peergrad.base.notes import note
from peergrad.base.text import counted
from peergrad.data import limits
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import BAD_QUOTING, Line
from peergrad.data.reading.formats.base import TextFormat
from peergrad.data.reading.headers import ColumnOrder, Headers
from peergrad.data.reading.layout import Hints
from peergrad.data.reading.records import Gatherer
from peergrad.data.reading.rows import Rows, cell_text, folded, listed, quoted, unique_names

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|numeric|real|integer|string|date\b)(.*)",
    re.IGNORECASE,
)
_CELL = re.compile(rf"\s*+((?:\d++\s++)?(?:{_QUOTED})|(?!['\"])[^,\t]*+) *+(?:[,\t]|$)")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")
# The sign in 5% starts no comment.
_UNTIL_COMMENT = re.compile(rf"(?:(?<![\w\\])(?:{_QUOTED})|(?<=\d)%(?![^,}}])|[^%])*+")
_WEIGHT = re.compile(r"(?<=\S)[\s,]+\{\s*[\d.eE+-]+\s*\}$")
_NOMINAL = "\x01"  # before a declared value, so that 1 and NA are read as words
# From Java's SimpleDateFormat to strptime.
_DATE_FIELDS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A", "y": "%Y", "M": "%m"}
_DATE_FIELDS |= {"d": "%d", "D": "%j", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"}
_DATE_FIELDS |= {"a": "%p", "E": "%a", "Z": "%z", "X": "%z"}


class Arff(TextFormat):
    name = "arff"

    def suits(self, lines: Sequence[str]) -> bool:
        first = next(_statements(lines), (0, ""))[1]
        return first.casefold().startswith(("@relation", "@attribute"))

    def reader(self, origin: str, lines: Sequence[str], hints: Hints) -> "ArffReader":
        return ArffReader(origin, lines, hints)


def is_arff_heading(lines: Iterable[str]) -> bool:
    keywords = ("@relation", "@attribute", "@data")
    return all(line.lstrip()[:10].casefold().startswith(keywords) for line in lines)


class ArffReader:
    """Each new heading, as MOA's streams have them, may give the attributes in another order."""

    def __init__(self, origin: str, lines: Sequence[str], hints: Hints) -> None:
        self._origin, self._hints = origin, hints
        self._names = list(hints.columns if hints.used else ())
        self._order: ColumnOrder | None = None  # once a heading is complete
        self._zeros: list[str] = []  # what a sparse row omits
        self._readers: dict[int, Callable[[str], str]] = {}  # of nominal values and dates
        self._weighted, self._has_begun = 0, False
        self.heading, self.absent = list[str](), list[str]()
        for number, line in _statements(lines):
            if self._order or not is_arff_heading([line]):
                break
            self._take_heading(number, line)
        self._has_begun = True
        if self.absent and 2 * len(self.absent) >= len(hints.used):
            raise InputError(f"In {origin}, the ARFF heading lacks {listed(self.absent)}.")

    def read(self, lines: Iterable[str], bad: BadRows) -> Rows:
        rows = Gatherer(self._origin, ".").rows(self._records(lines, bad), self._names, bad)
        columns = {
            name: replace(column, words=[word.removeprefix(_NOMINAL) for word in column.words])
            for name, column in rows.columns.items()
        }
        ignored = note("weights", f"Ignored the weights of {counted(self._weighted, 'row')}")
        return replace(rows, columns=columns, notes=[ignored] * bool(self._weighted))

    def _records(self, lines: Iterable[str], bad: BadRows) -> Iterator[Line]:
        for number, line in _statements(lines):
            try:
                if line[0] == "@" and is_arff_heading([line]):
                    self._take_heading(number, line)
                else:
                    yield Line(number, self._cells(line))
            except _BadLineError as error:
                bad.add(f"line {number}", str(error))

    def _take_heading(self, number: int, line: str) -> None:
        keyword = line[:5].casefold()
        if self._order or keyword == "@rela":
            self.heading, self._order = [], None
        if keyword == "@attr" and not _ATTRIBUTE.match(line):
            problem = (
                f"{quoted(line)} is not an ARFF attribute that is read. Those are {{nominal}}, "
                "numeric, real, integer, string and date; relational ones are not"
            )
            if self._hints.streamed and self._has_begun:
                raise _BadLineError(problem)
            raise InputError(f"{self._origin}, line {number}: {problem}.")
        limits.check_shape(self._origin, 1, len(self.heading) - (keyword != "@attr"))
        self.heading.append(line)
        if keyword == "@data" and (found := [*filter(None, map(_ATTRIBUTE.match, self.heading))]):
            limits.check_shape(self._origin, self._hints.lines - len(found), len(found))
            self._declare(found)

    def _declare(self, attributes: list[re.Match[str]]) -> None:
        names = unique_names([_unquoted(each[1]) for each in attributes])
        self._names[:] = self._names or names
        headers = Headers(self._names, self._hints.used)
        self._order = headers.order(names)
        self._zeros, self._readers, self.absent = (
            ["0"] * len(names),
            {},
            headers.absent(self._order),
        )
        for place, (_, kind, rest) in enumerate(each.groups() for each in attributes):
            if kind[0] == "{":
                inside = kind[1:-1]
                values = [*map(_unquoted, _split(inside) if "," in inside else _words(inside))]
                self._zeros[place] = values[0] if values else ""
                self._readers[place] = _Nominal(names[place], values).__getitem__
            elif kind.casefold() == "date" and (pattern := _date_pattern(_unquoted(rest))):
                self._readers[place] = partial(_moment, pattern)

    def _cells(self, line: str) -> list[str]:
        if self._order is None:
            raise _BadLineError(f"{quoted(line)} comes before the ARFF heading's @data line")
        if line[-1] == "}" and (weight := _WEIGHT.search(line[-60:])):
            line, self._weighted = line.removesuffix(weight[0]), self._weighted + 1
        width = len(self._zeros)
        if line[0] == "{" and line[-1] == "}":
            cells = self._sparse_cells(line[1:-1])
        else:
            if len(cells := _split(line)) < width and len(spaced := _words(line)) == width:
                cells = spaced
            cells = [*map(_unquoted, cells)] if "'" in line or '"' in line else cells
        if len(cells) < width or "".join(cells[width:]).strip():
            problem = f"{counted(len(cells), 'cell')}, where the heading has {width} attributes"
            raise _BadLineError(problem if cells else BAD_QUOTING)
        for place, read in self._readers.items():
            cells[place] = read(cells[place].strip())
        return self._order.arrange(cells) or []

    def _sparse_cells(self, pairs: str) -> list[str]:
        cells = list(self._zeros)
        for pair in filter(str.strip, _split(pairs) or ["?"]):
            index, *value = pair.split(maxsplit=1)
            if not (value and index.isdecimal() and len(index) < 9 and int(index) < len(cells)):
                raise _BadLineError(f"{quoted(pair)} is not an attribute's index and value")
            cells[int(index)] = _unquoted(value[0])
        return cells


class _BadLineError(Exception):
    pass


class _Nominal(dict[str, str]):
    """From a spelling to its declared value. Those that differ only in case are numbered."""

    def __init__(self, name: str, values: list[str]) -> None:
        values = [*dict.fromkeys(filter(None, values))]
        words = [_NOMINAL + word for word in unique_names([*map(cell_text, values)])]
        super().__init__({"?": "", "": ""} | dict(zip(values, words, strict=True)))
        self._name = name
        self._folded = {folded(word[1:]): word for word in words}

    def __missing__(self, value: str) -> str:
        if (word := self._folded.get(folded(cell_text(value)))) is None:
            raise _BadLineError(f"{quoted(value)} is no declared value of {quoted(self._name)}")
        return word


def _date_pattern(java: str) -> str | None:
    """None for a year alone, which is a number, and for fields that strptime lacks."""
    pieces = []
    for found in re.finditer(r"'([^']*)'|([a-zA-Z])\2*|.", java):
        if found[2] is None:
            pieces.append((found[0] if found[1] is None else found[1]).replace("%", "%%"))
        elif field := _DATE_FIELDS.get(found[0][:5], _DATE_FIELDS.get(found[2])):
            pieces.append(field)
        else:
            return None
    return "".join(pieces) if len(pieces) > 1 else None


def _moment(pattern: str, cell: str) -> str:
    if cell in ("", "?"):
        return ""
    try:
        moment = datetime.strptime(cell, pattern)
    except (ValueError, re.error):
        raise _BadLineError(f"{quoted(cell)} is not a date in the declared format") from None
    return str(moment if re.search("%[YymbBdj]", pattern) else moment.time())


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if "%" in line and (before := _UNTIL_COMMENT.match(line)):
            line = before[0]
        if line := line.strip():
            yield number, line


def _split(line: str) -> list[str]:
    """No cells at all if the quoting is bad."""
    if "'" not in line and '"' not in line:
        return line.split("," if "," in line else "\t")
    cells, at = [], 0
    while at < len(line):
        if not (cell := _CELL.match(line, at)):
            return []
        cells.append(cell[1])
        at = cell.end()
    return cells


def _words(line: str) -> list[str]:
    """Weka lets spaces stand for commas."""
    words: list[str] = _WORD.findall(line)
    return [] if any(word[0] in "'\"" and word[-1] != word[0] for word in words) else words


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell.startswith(("'", '"')) else cell
