"""LIBSVM files, parsed by scikit-learn. Indices stay as stored: the encoding picks the first."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.notes import note
from peergrad.data.limits import MAX_CELLS, MAX_FEATURES, MAX_MAGNITUDE
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.rows import LABEL, Column, Rows, quoted, widened

BLOCK_LINES = 2000
_ROW = re.compile(r"\s*([^\s:;]+\s+)?(qid:\d+\s+)?\d+:[^\s:;]+(\s+\S+:\S+|\s*(#|$))")
_TOO_HIGH = f"a feature index is above the limit of {MAX_FEATURES:,}; number the features from 1"


class Libsvm(DataFormat):
    name = "libsvm"

    def recognises(self, file: DataFile) -> bool:
        return looks_like_libsvm(file.first_lines)

    def read(self, file: DataFile) -> Rows:
        return _read_libsvm(file.origin, file.lines(), file.hints.skip, file.bad_rows)


def numbered_rows(lines: Iterable[str], skip: int = 0) -> Iterator[tuple[int, str]]:
    for number, line in islice(enumerate(lines, 1), skip, None):
        if row := line.partition("#")[0].strip():
            yield number, row


def looks_like_libsvm(lines: Sequence[str]) -> bool:
    """A row may be a bare label, so only the longer ones are asked to match."""
    rows = [row for _, row in numbered_rows(lines) if ":" in row or len(row.split()) > 1]
    matches = sum(_ROW.match(row) is not None and row.count(",") <= row.count(":") for row in rows)
    spaced = any(len(row.split(maxsplit=1)) > 1 or "," not in row for row in rows)
    return spaced and 2 * matches > len(rows)


def has_label(row: str) -> bool:
    return ":" not in row.split(maxsplit=1)[0]


def parse(origin: str, rows: Sequence[str], labelled: bool = True) -> Rows:
    """Raises ValueError, with the reason, if any row is bad."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    text = "\n".join(rows if labelled else (f"0 {row}" for row in rows))
    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except OverflowError:
        raise ValueError(_TOO_HIGH) from None
    except ValueError as error:
        if "sorted" in str(error):
            raise ValueError("its indices must rise, each occurring once") from None
        raise ValueError("expected a number as the label, then index:number pairs") from None
    if matrix.shape[1] > MAX_FEATURES + 1:
        raise ValueError(_TOO_HIGH)
    if not (np.abs(matrix.data) <= MAX_MAGNITUDE).all():
        raise ValueError(f"a value is not a finite number below {MAX_MAGNITUDE:g}")
    indices, starts = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return Rows(
        origin,
        {LABEL: Column.of_numbers(labels)} if labelled else {},
        matrix=csr_array((matrix.data, indices, starts), shape=matrix.shape),
        libsvm=True,
        label=LABEL if labelled else None,
    )


def _read_libsvm(origin: str, lines: Iterable[str], skip: int | None, bad: BadRows) -> Rows:
    from scipy.sparse import csr_array, vstack

    blocks, numbers, notes, size = [], [], [], 0
    rows = numbered_rows(lines, skip or 0)
    block = list(islice(rows, BLOCK_LINES))
    while skip is None and block and block[0][1][0].isalpha() and not _ROW.match(block[0][1]):
        notes.append(note("titles", f"Passed over line {block.pop(0)[0]}, as a title"))
    if not block:
        raise InputError(f"{origin} has no rows.")
    labelled = 2 * sum(has_label(row) for _, row in block) >= len(block)
    while block:
        if (size := size + sum(row.count(":") for _, row in block)) > MAX_CELLS:
            raise InputError(f"{origin} has over {MAX_CELLS:,} values. Use a part of it.")
        part, good = parse_good(origin, block, bad, labelled)
        if part:
            blocks.append(part)
            numbers.append(np.array([number for number, _ in good]))
        block = list(islice(rows, BLOCK_LINES))
    notes = notes[:5] + bad.notes(sum(map(len, blocks)))
    matrices = [part.matrix for part in blocks if part.matrix is not None]
    width = max(matrix.shape[1] for matrix in matrices)
    matrices = [widened(matrix, width) for matrix in matrices]
    columns = {
        name: Column(np.concatenate([part.columns[name].numbers for part in blocks]))
        for name in blocks[0].columns
    }
    line_of_row = np.concatenate(numbers)
    return Rows(
        origin,
        columns,
        matrix=csr_array(vstack(matrices, format="csr")),
        libsvm=True,
        label=blocks[0].label,
        notes=notes,
        locate=lambda row: f"line {line_of_row[row]}",
    )


def parse_good(
    origin: str, block: Sequence[tuple[int, str]], bad: BadRows, labelled: bool = True
) -> tuple[Rows | None, Sequence[tuple[int, str]]]:
    """The good rows, parsed and as they were given."""
    with suppress(ValueError):
        return parse(origin, [row for _, row in block], labelled) if block else None, block
    good = _good(origin, block, bad, labelled)
    return parse(origin, [row for _, row in good], labelled) if good else None, good


def _good(
    origin: str, block: Sequence[tuple[int, str]], bad: BadRows, labelled: bool
) -> list[tuple[int, str]]:
    """scikit-learn names no line, so a block is halved until one is left."""
    try:
        parse(origin, [row for _, row in block], labelled)
    except ValueError as error:
        problem = str(error)
    else:
        return list(block)
    if middle := len(block) // 2:
        halves = block[:middle], block[middle:]
        return [row for half in halves for row in _good(origin, half, bad, labelled)]
    number, row = block[0]
    bad.add(f"line {number}", problem, f"Fix that LIBSVM row, {quoted(row)}")
    return []
