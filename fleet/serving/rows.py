"""From a request's JSON objects to features. What is wrong with them is an InputError."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from peergrad.base.arrays import Array, Matrix
from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.encoder import SPARSE_FROM_FEATURES, encode
from peergrad.data.encoding.parts import Number
from peergrad.data.limits import MAX_MAGNITUDE
from peergrad.data.reading.cells import KEPT_CHARS, columns_of
from peergrad.data.reading.formats import libsvm
from peergrad.data.reading.formats.json_lines import TOO_DEEP, leaves_of
from peergrad.data.reading.rows import Rows, folded, listed, parse_cell, quoted

ORIGIN = "The request"
MAX_CELLS = 200_000  # rows times the model's columns
FEW_ROWS = 8  # up to which it is quicker to go cell by cell than column by column
KEPT_WORDS = 1024
IMAGE = "image"

Object = dict[str, Any]  # as `json_lines.DECODER` gives it, with numbers as text


class RequestEncoder:
    """A missing value must be sent as null, so that a mistyped key cannot pass for one."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._names = [part.column for part in encoding.parts]
        self._by_name = encoding.model_copy(update={"named": True})
        self._missing = set(map(parse_cell, encoding.reading.missing))
        self._word = lru_cache(KEPT_WORDS)(self._encode_word)
        self._alone: dict[str, Encoding] = {}

    def features(self, objects: Sequence[Object]) -> Matrix:
        if self.encoding.sparse:
            return encode(self.encoding, _sparse_rows(objects)).features
        if self.encoding.images:
            return encode(self.encoding, _image_rows(objects)).features
        if len(objects) * len(self._names) > MAX_CELLS:
            raise InputError(f"A request holds at most {MAX_CELLS:,} cells.")
        table = [self._cells(row, f"{ORIGIN}, row {at}") for at, row in enumerate(objects, 1)]
        if len(table) <= FEW_ROWS and self.encoding.features < SPARSE_FROM_FEATURES:
            try:
                return np.array([self._plain_row(cells) for cells in table])
            except InputError:
                pass  # the columns' way says where the fault is
        return _encode(self._by_name, table)

    def _cells(self, row: Object, where: str) -> list[str]:
        try:
            leaves = leaves_of(row)
        except RecursionError:
            raise InputError(f"{where}: {TOO_DEEP}.") from None
        if all(name in leaves for name in self._names):
            return [leaves[name] for name in self._names]
        by_folded = {folded(key): cell for key, cell in leaves.items()}
        cells = {name: _cell(by_folded, folded(name)) for name in self._names}
        if absent := [name for name, cell in cells.items() if cell is None]:
            raise InputError(
                f"{where} lacks a value or null for {listed(absent)}. "
                f"It has {listed([*leaves]) or 'no key'}."
            )
        return [cell or "" for cell in cells.values()]

    def _plain_row(self, cells: list[str]) -> list[float]:
        """Only a word costs a call of the encoder, and only the first time that it comes."""
        features: list[float] = []
        for at, (part, text) in enumerate(zip(self.encoding.parts, cells, strict=True)):
            if isinstance(part, Number) and (value := self._number(part, text)) is not None:
                features.append((value - part.centre) * part.factor)
            else:
                features += self._word(at, text[:KEPT_CHARS])
        return features + [1.0] * self.encoding.intercept

    def _number(self, part: Number, text: str) -> float | None:
        """Its value, if that is an ordinary one."""
        value = parse_cell(text[:KEPT_CHARS])
        if isinstance(value, str) or not abs(value) <= MAX_MAGNITUDE or value in self._missing:
            return None
        return value if part.limits[0] <= value <= part.limits[1] else None

    def _encode_word(self, at: int, text: str) -> list[float]:
        part = self.encoding.parts[at]
        if part.column not in self._alone:
            own = {"parts": [part], "columns": [part.column], "intercept": False}
            fields: dict[str, Any] = dict(self._by_name) | own
            self._alone[part.column] = Encoding.model_construct(**fields)
        return np.asarray(_encode(self._alone[part.column], [[text]]))[0].tolist()  # type: ignore[no-any-return]


def _cell(leaves: dict[str, str], name: str) -> str | None:
    """A null in place of a nested object stands for each of its values."""
    if name in leaves:
        return leaves[name]
    parents = (name[:at] for at, mark in enumerate(name) if mark == ".")
    return "" if any(leaves.get(parent) == "" for parent in parents) else None


def _encode(encoding: Encoding, table: list[list[str]]) -> Matrix:
    names = [part.column for part in encoding.parts]
    rows = Rows(ORIGIN, dict(zip(names, columns_of(ORIGIN, table), strict=True)), named=True)
    for part, column in zip(encoding.parts, rows.columns.values(), strict=True):
        if isinstance(part, Number) and (unfit := part.unfit(column) & ~column.wordy).any():
            where = rows.where(int(unfit.argmax()))
            raise InputError(f"{where}: column {quoted(part.column)} is beyond {MAX_MAGNITUDE:g}.")
    try:
        return encode(encoding, rows).features
    except InputError as error:  # its advice is for the owner of a file
        raise InputError(str(error).partition(" Fix that row")[0]) from None


def _finite(cell: object) -> float | None:
    value = parse_cell(cell[:KEPT_CHARS]) if isinstance(cell, str) else math.nan
    return value if isinstance(value, float) and abs(value) <= MAX_MAGNITUDE else None


def _sparse_rows(objects: Sequence[Object]) -> Rows:
    """The keys are the indices of the training data."""
    lines = []
    for row in objects:
        values = {}
        for key, cell in row.items():
            is_index = key.isascii() and key.isdecimal() and len(key) < 9
            if (value := _finite(cell)) is None or not is_index:
                raise InputError(f"Column {quoted(key)} must be an index, with a number.")
            values[int(key)] = value
        lines.append(" ".join(["0", *(f"{index}:{values[index]!r}" for index in sorted(values))]))
    return libsvm.parse(ORIGIN, lines)


def _image_rows(objects: Sequence[Object]) -> Rows:
    wanted = InputError(f"Each row needs {IMAGE!r}: an array of numbers, of one shape in all rows.")
    try:
        pixels: Array = np.array([row[IMAGE] for row in objects], np.float64)
    except (KeyError, TypeError, ValueError):
        raise wanted from None
    if not (np.abs(pixels) <= MAX_MAGNITUDE).all():
        raise wanted
    return Rows(ORIGIN, {}, images=pixels)
