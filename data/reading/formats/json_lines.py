"""JSON Lines, and how any JSON records become a table. A nested value is a column for each leaf."""

import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading.cells import BadRows, columns_of
from peergrad.data.reading.dialect import SAMPLE_LINES, Line
from peergrad.data.reading.formats.base import HEAD_BYTES, DataFile, DataFormat
from peergrad.data.reading.formats.table import read_records
from peergrad.data.reading.layout import Hints, arrange, find_decimal
from peergrad.data.reading.rows import Column, Decimal, Rows, folded, quoted, table

# Numbers stay text, so that they are parsed as a table's cells are.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
TOO_DEEP = f"it is nested deeper than the limit of {limits.MAX_DEPTH} levels"
EMPTIEST = 50  # cells for each value, once a table has ...
LARGE_CELLS = 10**7  # ... this many

Values = Iterable[tuple[int, Any]]  # each with its place, from 1


class JsonLines(DataFormat):
    name = "jsonl"
    rank = 1

    def recognises(self, file: DataFile) -> bool:
        lines = file.head_text.split("\n")
        lines = [
            line for line in lines[: len(lines) - (len(file.head) == HEAD_BYTES)] if line.strip()
        ]
        if len(lines) == 1 and (len(file.head) == HEAD_BYTES or _holds_records(lines[0])):
            return False
        return looks_like_json(lines)

    def read(self, file: DataFile) -> Rows:
        bad = file.bad_rows
        values = line_values(islice(enumerate(file.lines(), 1), file.hints.skip, None), bad)
        return json_rows(file.origin, values, bad, file.hints, "line")


def _holds_records(line: str) -> bool:
    return line.count("[") + line.count("{") > 1


def looks_like_json(lines: Sequence[str]) -> bool:
    some = [line for line in lines if line.strip()][:20]
    return 2 * len(list(line_values(enumerate(some), BadRows("", skip=True)))) > len(some)


def line_values(lines: Iterable[tuple[int, str]], bad: BadRows) -> Values:
    for number, line in lines:
        if not (text := line.strip().strip("\x1e\x1a")) or text.startswith(("#", "//")):
            continue
        try:
            value = DECODER.decode(text)
        except json.JSONDecodeError as error:
            bad.add(f"line {number}", f"{quoted(text)} is not JSON: {error.msg.lower()}")
        except RecursionError:
            bad.add(f"line {number}", TOO_DEEP)
        else:
            if isinstance(value, dict | list):
                yield number, value
            else:
                bad.add(f"line {number}", f"{quoted(text)} is neither an object nor an array")


def _leaves(value: Any, path: str, found: dict[str, str], depth: int = 1) -> dict[str, str]:
    if depth > limits.MAX_DEPTH:
        raise RecursionError
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):  # which may hold half of a surrogate pair
            found[f"{path}{key}"] = item if item.isascii() else _valid(item)
        elif isinstance(item, dict | list):
            _leaves(item, f"{path}{key}.", found, depth + 1)
        else:
            found[f"{path}{key}"] = "" if item is None else str(item).lower()
    return found


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _flat(
    values: Values, kind: type, bad: BadRows, unit: str
) -> Iterator[tuple[int, dict[str, str]]]:
    for place, value in values:
        if not isinstance(value, kind):
            wanted = "an object" if kind is dict else "an array"
            bad.add(f"{unit} {place}", f"it is not {wanted}, as the first is")
            continue
        try:
            leaves = _leaves(value, "", {})
        except RecursionError:
            bad.add(f"{unit} {place}", TOO_DEEP)
        else:
            if leaves or unit == "row":
                yield place, leaves


def decimal_of_objects(origin: str, values: Values) -> Decimal:
    found = islice(_flat(values, dict, BadRows(origin, skip=True), "line"), SAMPLE_LINES // 10)
    return find_decimal(origin, [Line(place, [*leaves.values()]) for place, leaves in found])


def array_records(values: Values, bad: BadRows, unit: str = "line") -> Iterator[Line]:
    return (Line(place, [*leaves.values()]) for place, leaves in _flat(values, list, bad, unit))


def json_rows(origin: str, values: Values, bad: BadRows, hints: Hints, unit: str) -> Rows:
    """Objects or arrays, as the first of them is."""
    values = iter(values)
    if (first := next(values, None)) is None:
        bad.notes(0)
        raise InputError(f"{origin} has no rows.")
    if isinstance(first[1], dict):
        rows = object_rows(origin, chain([first], values), bad, hints.decimal, unit)
        return replace(rows, notes=bad.notes(len(rows)), keyed=True)
    found = array_records(chain([first], values), bad, unit)
    start = list(islice(found, SAMPLE_LINES))
    layout = arrange(origin, start, replace(hints, skip=0), "")
    rest = (record for record in chain(start, found) if record.line >= layout.first_line)
    return read_records(origin, rest, layout, bad, unit)


def leaves_of(value: dict[str, Any]) -> dict[str, str]:
    """An object's cells, by column. One that is nested too deep is a RecursionError."""
    return _leaves(value, "", {})


def object_rows(
    origin: str,
    values: Values,
    bad: BadRows,
    decimal: Decimal | None,
    unit: str,
    keys: Sequence[str] = (),
) -> Rows:
    """A column for each of `keys`, or else for every key. An object that lacks one has a gap."""
    names, place_of_row = list(keys), array("i")
    by_folded = {folded(key): position for position, key in enumerate(keys)}
    positions: dict[str, int] = {}
    last = Counter[int]()

    def cells() -> Iterator[list[str]]:
        given = 0
        for place, leaves in _flat(values, dict, bad, unit):
            for key in () if leaves.keys() <= positions.keys() else leaves:
                name = _valid(key)[: limits.MAX_NAME_CHARS - 10]
                positions[key] = by_folded.setdefault(folded(name), -1 if keys else len(names))
                if positions[key] == len(names):
                    names.append(name)
            row = [""] * (len(names) + 1)  # the last takes what is not wanted
            for key, cell in leaves.items():
                row[positions[key]] = cell
            row.pop()
            if leaves and not keys and len(place_of_row) < SAMPLE_LINES // 10:
                last[positions[next(reversed(leaves))]] += 1
            place_of_row.append(place)
            given += len(leaves)
            if not keys and len(place_of_row) * len(names) > max(LARGE_CELLS, EMPTIEST * given):
                raise InputError(
                    f"{origin}, {unit} {place}: the objects have {len(names):,} different keys so "
                    f"far, and the limit is {EMPTIEST} times as many as one has.\n"
                    "Give every object the same keys, or use LIBSVM for sparse rows."
                )
            yield row

    rows = cells()
    start = list(islice(rows, SAMPLE_LINES // 10))
    decimal = decimal or find_decimal(origin, [*map(Line, place_of_row, start)])
    columns = columns_of(origin, chain(start, rows), decimal)
    columns += [Column(np.empty(0))] * (len(names) - len(columns))  # if there is no row
    # A null in place of a nested object is no column. The usual last key is the label.
    parents = {name[:at] for name in names for at, mark in enumerate(name) if mark == "."}
    kept = [
        n
        for n, c in enumerate(columns)
        if n < len(keys) or names[n] not in parents or not c.missing.all()
    ]
    kept.sort(key=dict(last.most_common(1)).__contains__)
    result = table(origin, [columns[n] for n in kept], [names[n] for n in kept], decimal)
    return replace(result, locate=lambda row: f"{unit} {place_of_row[row]}")
