"""JSON Lines, and how any JSON records become a table. A nested value is a column for each leaf."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading.cells import BadRows, Typed
from peergrad.data.reading.dialect import SAMPLE_LINES, Line
from peergrad.data.reading.formats.base import (
    HEAD_BYTES,
    DataFile,
    Preamble,
    TextFormat,
    TextReader,
)
from peergrad.data.reading.formats.table import TableReader
from peergrad.data.reading.layout import Hints, arrange, find_decimal
from peergrad.data.reading.records import Gatherer, ended, read_records
from peergrad.data.reading.rows import Rows, folded, listed, quoted, same_names, spelled, twins

RECORDS = json.JSONDecoder(parse_int=float, parse_constant=str, strict=False)
# For a request, whose cells are all text.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
TOO_DEEP = f"it is nested deeper than the limit of {limits.MAX_DEPTH} levels"
EMPTIEST = 50  # cells for each value, once a table has ...
LARGE_CELLS = 10**7  # ... this many
SAMPLE_OBJECTS = 100

Values = Iterable[tuple[int, Any]]  # each with its place, from 1
Leaves = dict[str, Any]  # a record's cells by column, each a text or a float


class JsonLines(TextFormat):
    name = "jsonl"
    rank = 1

    def recognises(self, file: DataFile) -> bool:
        lines = file.head_text.split("\n")
        lines = [
            line for line in lines[: len(lines) - (len(file.head) == HEAD_BYTES)] if line.strip()
        ]
        if len(lines) == 1 and (len(file.head) == HEAD_BYTES or _holds_records(lines[0])):
            return False
        return self.suits(lines)

    def suits(self, lines: Sequence[str]) -> bool:
        some = [line for line in lines if line.strip()][:20]
        return 2 * len(list(_values(some, BadRows("", skip=True)))) > len(some)

    def reader(self, origin: str, lines: Sequence[str], hints: Hints) -> TextReader:
        top, ignored = lines[: hints.skip or 0], BadRows(origin, skip=True)
        values = list(_values(Preamble(top, ()).blanked(lines), ignored))
        if 2 * sum(isinstance(value, list) for _, value in values) <= len(values):
            return ObjectReader(origin, values, hints, "line", top)
        layout = arrange(origin, [*_arrays(values, ignored, "line")], replace(hints, skip=0), "")
        return ArrayReader(origin, lines, layout, hints)


def _holds_records(line: str) -> bool:
    return line.count("[") + line.count("{") > 1


def _values(lines: Iterable[str], bad: BadRows) -> Values:
    for number, line in enumerate(lines, 1):
        if not (text := line.strip().strip("\x1e\x1a")) or text.startswith(("#", "//")):
            continue
        try:
            value = RECORDS.decode(text)
        except json.JSONDecodeError as error:
            bad.add(f"line {number}", f"{quoted(text)} is not JSON: {error.msg.lower()}")
        except RecursionError:
            bad.add(f"line {number}", TOO_DEEP)
        else:
            if isinstance(value, dict | list):
                yield number, value
            else:
                bad.add(f"line {number}", f"{quoted(text)} is neither an object nor an array")


def _leaves(value: Any, path: str, found: Leaves, depth: int = 1) -> Leaves:
    if depth > limits.MAX_DEPTH:
        raise RecursionError
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, float):
            found[f"{path}{key}"] = item
        elif isinstance(item, str):  # which may hold half of a surrogate pair
            found[f"{path}{key}"] = item if item.isascii() else _valid(item)
        elif isinstance(item, dict | list):
            _leaves(item, f"{path}{key}.", found, depth + 1)
        else:
            found[f"{path}{key}"] = "" if item is None else str(item).lower()
    return found


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _flat(values: Values, kind: type, bad: BadRows, unit: str) -> Iterator[tuple[int, Leaves]]:
    for place, value in values:
        if not isinstance(value, kind):
            wanted = "an object" if kind is dict else "an array"
            bad.add(f"{unit} {place}", f"it is not {wanted}, as the others are")
            continue
        try:
            leaves = _leaves(value, "", {})
        except RecursionError:
            bad.add(f"{unit} {place}", TOO_DEEP)
        else:
            if leaves or unit == "row":
                yield place, leaves


def leaves_of(value: dict[str, Any]) -> Leaves:
    """An object's cells, by column. One that is nested too deep is a RecursionError."""
    return _leaves(value, "", {})


def _arrays(values: Values, bad: BadRows, unit: str) -> Iterator[Line]:
    for place, leaves in _flat(values, list, bad, unit):
        yield Line(place, [c if isinstance(c, str) else Typed(spelled(c)) for c in leaves.values()])


def json_rows(origin: str, values: Values, bad: BadRows, hints: Hints, unit: str) -> Rows:
    """A document's records: objects or arrays, as the first of them is."""
    start = list(islice(values := iter(values), SAMPLE_LINES))
    if start and not isinstance(start[0][1], dict):
        found = _arrays(chain(start, values), bad, unit)
        return read_records(origin, found, replace(hints, skip=0), bad, unit)
    return ended(ObjectReader(origin, start, hints, unit).rows(chain(start, values), bad), bad)


class ArrayReader(TableReader):
    def _records(self, lines: Iterator[str], bad: BadRows) -> Iterator[Line]:
        return _arrays(_values(lines, bad), bad, "line")


class ObjectReader:
    """A column for each of `hints.columns`, or else for every key. An object may lack some."""

    def __init__(
        self, origin: str, first: Values, hints: Hints, unit: str, top: Sequence[str] = ()
    ) -> None:
        self._origin, self._unit, self._wanted = origin, unit, hints.columns
        self.heading, self.absent = list(top), list[str]()
        self._preamble = Preamble(top, top if hints.streamed else ())
        some = list(islice(_flat(first, dict, BadRows(origin, skip=True), unit), SAMPLE_OBJECTS))
        cells = [Line(place, [*leaves.values()]) for place, leaves in some]
        self._gatherer = Gatherer(origin, hints.decimal or find_decimal(origin, cells), unit)
        # Keys that differ only in case are one column, unless one object has both.
        self._twins = {*twins(hints.names), *(key for _, leaves in some for key in _twins(leaves))}
        lasts = Counter(self._identity(next(reversed(leaves))) for _, leaves in some if leaves)
        self._last = max(lasts, key=lasts.__getitem__, default=None)
        held = [*dict.fromkeys(key for _, leaves in some for key in leaves)]
        found = same_names(hints.used, held)
        absent = [name for name in hints.used if name not in found]
        if absent and len(found) < 2:  # the label, and something to learn from
            raise InputError(f"The stream lacks the keys {listed(absent)}. It has {listed(held)}.")

    def read(self, lines: Iterable[str], bad: BadRows) -> Rows:
        return self.rows(_values(self._preamble.blanked(lines), bad), bad)

    def rows(self, values: Values, bad: BadRows) -> Rows:
        names = list(self._wanted)
        rows = self._gatherer.rows(self._records(values, names, bad), names, bad)
        if self._wanted or not len(rows):
            return replace(rows, keyed=True)
        # A null in place of a nested object is no column. The usual last key is the label.
        parents = {name[:at] for name in names for at, mark in enumerate(name) if mark == "."}
        kept = [
            (self._identity(key) == self._last, name, column)
            for key, (name, column) in zip(names, rows.columns.items(), strict=True)
            if key not in parents or not column.missing.all()
        ]
        kept.sort(key=lambda each: each[0])
        return replace(rows, columns={name: column for _, name, column in kept}, keyed=True)

    def _identity(self, key: str) -> str:
        return f"={key}" if key in self._twins else folded(_name(key))

    def _records(self, values: Values, names: list[str], bad: BadRows) -> Iterator[Line]:
        """Adds each new key to `names`, unless those are fixed."""
        positions: dict[str, int] = {}
        spellings = {name: key for key, name in twins(names).items()}
        columns = {self._identity(spellings.get(n, n)): at for at, n in enumerate(names)}
        given = 0
        for count, (place, leaves) in enumerate(_flat(values, dict, bad, self._unit), 1):
            if not leaves.keys() <= positions.keys():
                if not self._wanted:
                    self._twins.update(key for key in _twins(leaves) if key not in positions)
                for key in (key for key in leaves if key not in positions):
                    new = -1 if self._wanted else len(names)
                    positions[key] = columns.setdefault(self._identity(key), new)
                    names += [_name(key)] * (positions[key] == len(names))
            row = [""] * (len(names) + 1)  # the last takes what is not wanted
            for key, cell in leaves.items():
                row[positions[key]] = cell
            row.pop()
            given += len(leaves)
            if not self._wanted and count * len(names) > max(LARGE_CELLS, EMPTIEST * given):
                raise InputError(
                    f"{self._origin}, {self._unit} {place}: the objects have {len(names):,} "
                    f"different keys so far, and the limit is {EMPTIEST} times as many as one "
                    "has.\nGive every object the same keys, or use LIBSVM for sparse rows."
                )
            yield Line(place, row)


def _name(key: str) -> str:
    return _valid(key)[: limits.MAX_NAME_CHARS - 10]


def _twins(leaves: Leaves) -> list[str]:
    counts = Counter(map(folded, leaves))
    return [key for key in leaves if counts[folded(key)] > 1] if len(counts) < len(leaves) else []
