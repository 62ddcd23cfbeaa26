"""Where the nodes start: zero, at random, or from a file of estimates."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from peergrad.base.arrays import Array
from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading import files
from peergrad.data.reading.dialect import find_separator, records, sample
from peergrad.learning.model import LinearModel, Model
from peergrad.learning.randomness import Purpose, generator

MAX_BYTES = 2 << 30  # of a file, unpacked


@dataclass(frozen=True)
class InitialEstimates:
    nodes: int
    model: Model
    random: bool = False
    stored: Array | None = None  # (trials, nodes or 1, size)
    notes: tuple[str, ...] = ()

    def estimates(self, seed: int, trial: int) -> Array:
        return self._drawn(seed, trial).astype(self.model.dtype, order="C")

    def _drawn(self, seed: int, trial: int) -> Array:
        model, rng = self.model, generator(seed, trial, Purpose.INITIAL)
        shape = (self.nodes, model.size)
        if self.stored is not None:
            return np.broadcast_to(self.stored[trial % len(self.stored)], shape)
        if self.random and not isinstance(model, LinearModel):
            return np.array([model.initial(rng) for _ in range(self.nodes)])
        if self.random:  # of length about 1, in any dimension
            return np.asarray(model.centre + rng.standard_normal(shape) / np.sqrt(shape[1]))
        return np.broadcast_to(model.initial(rng), shape)


def load_initial(initial: str, nodes: int, model: Model) -> InitialEstimates:
    if initial in ("zero", "random"):
        return InitialEstimates(nodes, model, random=initial == "random")
    try:
        stored = _shaped(_read(Path(initial)), nodes, model.size)
        dead = np.asarray(np.isnan(stored).all(axis=-1, keepdims=True))
        if dead.all(axis=1).any() or not (np.isfinite(stored) | dead).all():
            raise ValueError("it holds values that are not finite")
    except OSError as error:
        raise InputError(
            f"algorithm.initial: cannot read {initial}: {error.strerror or error}.\n"
            'It takes "zero", "random", or a file of estimates.'
        ) from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"algorithm.initial: cannot use {initial}: {error}") from None
    if not dead.any():
        return InitialEstimates(nodes, model, stored=stored)
    note = "algorithm.initial has no estimate for some nodes: they start from the others' mean"
    filled = np.where(dead, np.nanmean(stored, axis=1, keepdims=True), stored)
    return InitialEstimates(nodes, model, stored=filled, notes=(note,))


def _read(path: Path) -> Array:
    _check_size(path.stat().st_size)
    if path.suffix.lower() not in (".npz", ".npy"):
        return _read_text(path)
    with path.open("rb") as file:
        if file.read(2) not in (b"PK", b"\x93N"):  # NumPy would advise unpickling it
            raise ValueError("it is not a NumPy file")
        file.seek(0)
        values = np.load(file, allow_pickle=False)
        if not isinstance(values, np.ndarray):
            _check_size(sum(member.file_size for member in values.zip.infolist()))
            if "nodes" not in values and len(values) != 1:
                raise ValueError("it must hold one array, or one called 'nodes'")
            values = values["nodes" if "nodes" in values else values.files[0]]
    if np.asarray(values).dtype.kind not in "fiu":
        raise ValueError("it must hold real numbers")
    return np.asarray(values, dtype=np.float64)


def _read_text(path: Path) -> Array:
    """A decimal comma is refused: between bare numbers, it can't be told from a separator."""
    lines = [line.partition("#")[0] for line in files.lines(path)] if path.stat().st_size else []
    found = records(lines, find_separator(files.shown(path), sample(lines)))
    rows = [[float(cell) for cell in cells] for _, cells in found]
    if len(set(map(len, rows))) > 1:
        raise ValueError("its rows differ in length")
    return np.array(rows, ndmin=2)


def _check_size(size: int) -> None:
    limits.check_size("it", size, MAX_BYTES)


def _shaped(values: Array, nodes: int, size: int) -> Array:
    if values.shape in ((size,), (size, 1)):
        return values.reshape(1, 1, size)
    if values.size and values.ndim <= 3 and values.shape[-2:] in ((nodes, size), (1, size)):
        return values.reshape(-1, *values.shape[-2:])
    raise ValueError(
        f"its shape is {values.shape}, but this run needs one vector of {size:,} numbers, "
        f"or {nodes:,} rows of them"
    )
