"""LIBSVM files, parsed by scikit-learn. Indices stay as stored: the encoding picks the first."""

import io
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.notes import note
from peergrad.base.text import counted
from peergrad.data.limits import MAX_CELLS, MAX_FEATURES, MAX_MAGNITUDE
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.formats.base import Preamble, TextFormat
from peergrad.data.reading.layout import Hints
from peergrad.data.reading.rows import LABEL, Column, Rows, quoted, widened

BLOCK_LINES = 2000
_ROW = re.compile(r"\s*([^\s:;]+\s+)?(qid:\d+\s+)?\d+:[^\s:;]+(\s+\S+:\S+|\s*(#|$))")
_DATED = re.compile(r"[^\s:]*?\d[-/.]\w{1,9}[-/.]\d")
_TOO_HIGH = f"a feature index is above the limit of {MAX_FEATURES:,}; number the features from 1"

_Block = Sequence[tuple[int, str]]  # rows, each with its line's number


class Libsvm(TextFormat):
    name = "libsvm"

    def suits(self, lines: Sequence[str]) -> bool:
        """A row may be a bare label, so only the longer ones are asked to match."""
        rows = [row for _, row in _numbered_rows(lines) if ":" in row or len(row.split()) > 1]
        matches = sum(map(_is_row, rows))
        spaced = any(len(row.split(maxsplit=1)) > 1 or "," not in row for row in rows)
        return spaced and 2 * matches > len(rows)

    def reader(self, origin: str, lines: Sequence[str], hints: Hints) -> "LibsvmReader":
        return LibsvmReader(origin, lines, hints)


class LibsvmReader:
    def __init__(self, origin: str, lines: Sequence[str], hints: Hints) -> None:
        rows = list(_numbered_rows(lines))
        titles = [*takewhile(lambda row: row[1][0].isalpha() and not _ROW.match(row[1]), rows)]
        top, self._notes = hints.skip or 0, []
        if hints.skip is None and titles:
            top = titles[-1][0]
            self._notes = [note("titles", f"Passed over {counted(len(titles), 'title line')}")]
        labelled = [has_label(row) for number, row in rows if number > top]
        self._origin, self._labelled = origin, hints.streamed or 2 * sum(labelled) >= len(labelled)
        self.heading, self.absent = list(lines[:top]), list[str]()
        self._preamble = Preamble(self.heading, self.heading if hints.streamed else ())

    def read(self, lines: Iterable[str], bad: BadRows) -> Rows:
        from scipy.sparse import csr_array, vstack

        blocks, line_of_row, size = [], array("i"), 0
        rows = _numbered_rows(self._preamble.blanked(lines))
        while block := list(islice(rows, BLOCK_LINES)):
            if (size := size + sum(row.count(":") for _, row in block)) > MAX_CELLS:
                raise InputError(f"{self._origin} has over {MAX_CELLS:,} values. Use a part of it.")
            for part, good in self._good(block, bad):
                blocks.append(part)
                line_of_row.extend(number for number, _ in good)
        if not blocks:
            return Rows(self._origin, {})
        matrices = [part.matrix for part in blocks if part.matrix is not None]
        width = max(matrix.shape[1] for matrix in matrices)
        return replace(
            blocks[0],
            columns={
                name: Column(np.concatenate([part.columns[name].numbers for part in blocks]))
                for name in blocks[0].columns
            },
            matrix=csr_array(vstack([widened(each, width) for each in matrices], format="csr")),
            notes=self._notes,
            locate=lambda row: f"line {line_of_row[row]}",
        )

    def _good(self, block: _Block, bad: BadRows) -> Iterator[tuple[Rows, _Block]]:
        """scikit-learn names no line, so a block with a bad one is halved until that is left."""
        try:
            yield parse(self._origin, [row for _, row in block], self._labelled), block
            return
        except ValueError as error:
            problem = str(error)
        if middle := len(block) // 2:
            yield from self._good(block[:middle], bad)
            yield from self._good(block[middle:], bad)
        else:
            number, row = block[0]
            bad.add(f"line {number}", problem, f"Fix that LIBSVM row, {quoted(row)}")


def _is_row(row: str) -> bool:
    """A date with its time of day, as in 2024-05-01 18:30,7, looks much like a label and a pair."""
    commas, colons = row.count(","), row.count(":")
    return bool(_ROW.match(row)) and not _DATED.match(row) and commas <= colons - (colons == 1)


def _numbered_rows(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if row := line.partition("#")[0].strip():
            yield number, row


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
