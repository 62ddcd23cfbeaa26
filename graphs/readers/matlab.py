"""MATLAB's .mat files, through SciPy.

Its reader trusts the sizes and nesting that a file claims, and can crash on a damaged one. So it
runs in a process of its own under a memory cap, and hands the matrix back as Matrix Market.
"""

import io
import resource
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from scipy.io import loadmat, mmwrite
from scipy.sparse import coo_array

from peergrad.base.errors import InputError
from peergrad.base.text import printable
from peergrad.graphs.network import check_size, some
from peergrad.graphs.readers.declared import MAX_DEPTH
from peergrad.graphs.readers.matrix_market import (
    MAX_ENTRIES,
    check_shape,
    read_matrix_market,
    square,
)

MAX_MEMORY_BYTES = 512 * 2**20
MAX_SECONDS = 60
_USUAL_NAMES = ("a", "adj", "adjacency", "network", "graph")
_REFUSED = 2
_CHILD = f"from {__name__} import convert; convert()"


def read_matlab(content: bytes) -> "coo_array[np.float64, tuple[int, int]]":
    command = [sys.executable, "-P", "-c", _CHILD]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"this MATLAB file took over {MAX_SECONDS} s to read.") from None
    if done.returncode == _REFUSED:
        raise InputError(done.stdout.decode())
    if done.returncode:
        raise InputError("this MATLAB file is damaged: its reader crashed. Save it again.")
    return read_matrix_market(done.stdout)


def convert() -> None:
    """From standard input to standard output, which has the reason if the file is refused."""
    content, output = sys.stdin.buffer.read(), io.BytesIO()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    cap = psutil.Process().memory_info().vms + MAX_MEMORY_BYTES
    if sys.platform == "linux" and not 0 <= limits[0] < cap:  # macOS has no such cap
        resource.setrlimit(resource.RLIMIT_AS, (cap, limits[1]))
    try:
        matrix = _only_matrix(content)
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)
    resource.setrlimit(resource.RLIMIT_AS, limits)
    mmwrite(output, matrix, symmetry="general")
    sys.stdout.buffer.write(output.getvalue())


def _only_matrix(content: bytes) -> "coo_array[np.float64, tuple[int, int]]":
    try:
        variables = loadmat(io.BytesIO(content), simplify_cells=True)  # type: ignore[arg-type]
        found = dict(_squares(variables, ()))
        usual = [name for name in found if name.rpartition(".")[2].lower() in _USUAL_NAMES]
        if len(chosen := usual or [*found]) != 1:
            raise InputError(
                f"the file has the square matrices {some([*found])}. Save the graph's as A."
                if found
                else "the file has no square matrix. Save the adjacency matrix as A."
            )
        check_shape(*found[chosen[0]].shape)
        if (matrix := square(found[chosen[0]])).nnz > MAX_ENTRIES:
            check_size(1, matrix.nnz // 2)
    except InputError:
        raise
    except NotImplementedError:
        raise InputError("MATLAB's format 7.3 is not read. Save it with '-v7'.") from None
    except MemoryError:
        raise InputError(
            f"this MATLAB file unpacks to over {MAX_MEMORY_BYTES >> 20} MB, which is the limit. "
            "Save the matrix alone, as sparse(A)."
        ) from None
    except Exception as error:  # SciPy lets many kinds through on a malformed file
        raise InputError(f"this is not a valid MATLAB file: {printable(error)[:160]}.") from None
    return matrix


def _squares(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Also inside structs, as in the SuiteSparse collection's Problem.A."""
    if len(path) > MAX_DEPTH:
        raise InputError(f"structs are nested more than {MAX_DEPTH} deep.")
    shape: tuple[int, ...] = getattr(value, "shape", ())
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _squares(inner, (*path, name))
    elif len(shape) == 2 and shape[0] == shape[1] > 1 and value.dtype.kind in "biufc":
        if hasattr(value, "check_format"):
            value.check_format(full_check=True)  # or bad indices would be followed
        yield ".".join(path), value
