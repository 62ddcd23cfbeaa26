"""Weka's ARFF, with the names and types that it declares.

SciPy's reader is not used: it refuses strings, sparse rows and accents, and names no line.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import Line
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.formats.table import read_records
from peergrad.data.reading.layout import Layout
from peergrad.data.reading.rows import Rows, quoted

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:\d++\s++)?(?:{_QUOTED})|(?!['\"])[^,\t]*+) *+(?:[,\t]|$)")
_TYPES = ("numeric", "real", "integer", "string", "date")


class Arff(DataFormat):
    name = "arff"

    def recognises(self, file: DataFile) -> bool:
        return looks_like_arff(file.first_lines)

    def read(self, file: DataFile) -> Rows:
        lines, bad = statements(file.lines()), file.bad_rows
        names, values = attributes(file.origin, lines)
        limits.check_shape(file.origin, file.line_count - len(names), len(names))
        layout = Layout("", ".", len(names), 1, names, 0)
        rows = read_records(file.origin, data_records(lines, values, bad), layout, bad)
        pairs = zip(rows.columns.items(), values, strict=True)
        return replace(rows, columns={n: c.as_words() if kinds else c for (n, c), kinds in pairs})


def looks_like_arff(lines: Iterable[str]) -> bool:
    first = next(statements(lines), (0, ""))[1]
    return first.casefold().startswith(("@relation", "@attribute"))


def is_arff_heading(lines: Iterable[str]) -> bool:
    keywords = ("@relation", "@attribute", "@data")
    return all(line.lstrip()[:10].casefold().startswith(keywords) for line in lines)


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    return ((number, line) for number, line in numbered if line and line[0] != "%")


def attributes(origin: str, lines: Iterator[tuple[int, str]]) -> tuple[list[str], list[list[str]]]:
    """Each one's name, and its values if it is nominal. Reads up to the first row."""
    names: list[str] = []
    values: list[list[str]] = []
    for number, line in lines:
        if line.casefold().startswith("@data") and names:
            return names, values
        if line.casefold().startswith("@relation"):
            continue
        found = _ATTRIBUTE.match(line)
        if not found or (found[2][0] != "{" and found[2].casefold() not in _TYPES):
            raise InputError(
                f"{origin}, line {number}: {quoted(line)} is not an ARFF attribute that is read.\n"
                f"Those are {{nominal}}, {', '.join(_TYPES)}; relational ones are not."
            )
        names.append(_unquoted(found[1]))
        values.append([*map(_unquoted, _split(found[2][1:-1]))] if found[2][0] == "{" else [])
        limits.check_shape(origin, 1, len(names))
    raise InputError(f"{origin} is ARFF, but has no @data line.")


def data_records(
    lines: Iterable[tuple[int, str]], values: list[list[str]], bad: BadRows
) -> Iterator[Line]:
    zeros = [declared[0] if declared else "0" for declared in values]  # what sparse rows omit
    for number, line in lines:
        if not (line[0] == "{" and line[-1] == "}"):
            yield Line(number, [*map(_unquoted, _split(line))])
            continue
        cells = list(zeros)
        for pair in filter(str.strip, _split(line[1:-1]) or ["?"]):
            index, *value = pair.split(maxsplit=1)
            if not (value and index.isdecimal() and len(index) < 9 and int(index) < len(cells)):
                bad.add(f"line {number}", f"{quoted(pair)} is not an attribute's index and value")
                break
            cells[int(index)] = _unquoted(value[0])
        else:
            yield Line(number, cells)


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


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell.startswith(("'", '"')) else cell
