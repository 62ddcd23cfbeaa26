"""Matrix Market files, through SciPy."""

import io
import re
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread
from scipy.sparse import coo_array

from peergrad.base.errors import InputError
from peergrad.base.text import printable
from peergrad.graphs.network import MAX_EDGES, MAX_NODES, check_size
from peergrad.graphs.readers.matrices import check_matrix_size

MAX_ENTRIES = 2 * MAX_EDGES + MAX_NODES

_BANNER = re.compile(rb"(?i)^(\xef\xbb\xbf)?\s*%+\s*MatrixMarket")  # many have one % too few
# A sparse matrix's size is three whole numbers. An entry is two, or has a fraction for a third.
_NO_SIZE = re.compile(
    rb"(?i)%%MatrixMarket\s+matrix\s+coordinate\b.*\n(?:\s|%.*\n)*+"
    rb"(\d+[ \t]+\d+(?:[ \t]+[-+\d]*[.e][-+.e\d]*)?)[ \t]*\n"
)


def read_matrix_market(content: bytes) -> "coo_array[np.float64, tuple[int, int]]":
    content = _BANNER.sub(b"%%MatrixMarket", b"\n".join(content.splitlines()), count=1) + b"\n"
    if b"\0" in content:
        raise InputError("this is not valid Matrix Market: it holds a zero byte.")
    if line := _NO_SIZE.match(content):
        raise InputError(
            f"the size line is missing above the entry {line[1].decode()[:40]!r}.\n"
            "Add it: the numbers of rows, columns and entries, as in 5 5 6."
        )
    try:
        rows, columns, entries, layout, _, _ = mminfo(io.BytesIO(content))
        check_shape(rows, columns)
        if layout == "array":
            check_matrix_size(rows)
        elif entries > MAX_ENTRIES:
            check_size(rows, entries)
        return square(mmread(io.BytesIO(content)))
    except InputError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        cause = printable(error)[:160].rstrip(".")
        raise InputError(f"this is not valid Matrix Market: {cause}.") from None


def check_shape(rows: int, columns: int) -> None:
    if rows != columns:
        raise InputError(f"a graph's matrix must be square, and this is {rows:,} by {columns:,}.")
    check_size(rows, 0)


def square(values: Any) -> "coo_array[np.float64, tuple[int, int]]":
    """With each entry once."""
    if values.dtype.kind == "c":
        raise InputError("the matrix holds complex numbers.")
    matrix: coo_array[np.float64, tuple[int, int]] = coo_array(values.astype(np.float64))
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise InputError("the matrix holds NaN or infinity; write 0 where there is no edge.")
    return matrix
