"""NumPy's .npz archives, dense or sparse. Nothing is unpickled."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.notes import note
from peergrad.data import limits
from peergrad.data.reading import files
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.memory import read_memory
from peergrad.data.reading.rows import Rows, listed

FEATURE_KEYS = ("x", "features", "data", "x_train", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "y_train", "arr_1")
SPARSE_KEYS = ("data", "indices", "indptr", "shape")


class Npz(DataFormat):
    name = "npz"
    rank = 0

    def recognises(self, file: DataFile) -> bool:
        return any(name.endswith(".npy") for name in file.members)

    def read(self, file: DataFile) -> Rows:
        return _read_npz(file.origin, file.path)


def _read_npz(origin: str, path: Path) -> Rows:
    with files.reporting_damage(path), zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(origin, path.stat().st_size, unpacked)
        try:
            arrays = {
                name.removesuffix(".npy").casefold(): _stored_array(archive, name)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
            features = _stored_features(origin, arrays)
        except InputError:
            raise
        except (ValueError, TypeError, MemoryError) as error:
            raise InputError(
                f"{origin} can't be read: {error}.\n"
                "Save plain arrays of numbers or strings, with numpy.savez(path, X=..., y=...)."
            ) from None
    targets = next((arrays.pop(key) for key in LABEL_KEYS if key in arrays), None)
    if targets is None:
        fitting = [key for key, array in arrays.items() if array.shape == features.shape[:1]]
        targets = arrays.pop(fitting[0]) if len(fitting) == 1 else None
    notes = [note("arrays", f"Did not use the arrays {listed([*arrays])}")] if arrays else []
    return replace(read_memory(features, targets, origin), notes=notes)


def _stored_array(archive: zipfile.ZipFile, name: str) -> np.ndarray[Any, Any]:
    with archive.open(name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _stored_features(origin: str, arrays: dict[str, np.ndarray[Any, Any]]) -> Any:
    """Takes its arrays out of `arrays`."""
    if all(key in arrays for key in SPARSE_KEYS):  # as scipy.sparse.save_npz writes them
        from scipy.sparse import csc_array, csr_array

        data, indices, starts, shape = (arrays.pop(key) for key in SPARSE_KEYS)
        by_column = arrays.pop("format", np.array("csr")).item() in ("csc", b"csc")
        arrays.pop("_is_array", None)
        matrix = (csc_array if by_column else csr_array)((data, indices, starts), tuple(shape))
        matrix.check_format()
        return matrix
    keys = [key for key in FEATURE_KEYS if key in arrays]
    keys = keys[:1] or [key for key, array in arrays.items() if array.ndim >= 2]
    if len(keys) != 1:
        raise InputError(
            f"{origin} holds the arrays {listed(list(arrays))}: which are the features?\n"
            "Save it with numpy.savez(path, X=features, y=labels)."
        )
    return arrays.pop(keys[0])
