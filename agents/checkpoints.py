"""Saved state: an .npz file of arrays, with everything else as JSON in its entry `meta`.

The archive's own checksums show damage, and nothing in it is ever unpickled.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from peergrad.base.errors import InputError, RunError
from peergrad.base.files import lock, private_folder, replacing
from peergrad.protocol.membership import KEEP_STATE
from peergrad.protocol.packing import MalformedError, pack, unpack

FORMAT = 1
Arrays = dict[str, Any]
T = TypeVar("T")


def save(path: Path, meta: Mapping[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": FORMAT, "entries": len(arrays), **meta})
    with replacing(path) as file:
        np.savez(file, meta=np.array(text), **arrays)


def load(path: Path, newest: int = FORMAT) -> tuple[dict[str, Any], Arrays]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        meta = json.loads(str(arrays.pop("meta")))
        newer = meta["format"] > newest
        if not newer and meta.pop("entries") != len(arrays):  # no checksum covers the index
            raise ValueError("entries are missing")
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}).\n"
            "Delete it to go on from the one before, or from the start if there is none."
        ) from error
    if newer:
        raise InputError(f"{path} was written by a newer peergrad. Upgrade to read it.")
    return meta, arrays


class StateFolder:
    """It is locked until it is closed, or the process ends. With no path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._lock = path, None
        if path is None:
            return
        try:
            private_folder(path, "*.npz", "model", "model/*")
            self._lock = lock(path)
        except BlockingIOError:
            raise InputError(
                f"--state {path} is in use by another process. Give each process its own folder."
            ) from None
        except OSError as error:  # a disk that is full, or not mounted yet, may mend by itself
            is_file = isinstance(error, FileExistsError | NotADirectoryError)
            kind = InputError if is_file else RunError
            raise kind(f"Cannot use --state {path}: {error.strerror}.") from None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def save(self, name: str, content: object) -> None:
        self.save_packed(name, pack(content))

    def save_packed(self, name: str, packed: bytes) -> None:
        if self.path:
            arrays = {"packed": np.frombuffer(packed, np.uint8)}
            save(self.path / f"{name}.npz", {}, arrays)

    def load(self, name: str, kind: type[T]) -> T | None:
        if not (self.path and (path := self.path / f"{name}.npz").exists()):
            return None
        try:
            return unpack(bytearray(load(path)[1]["packed"]), kind)
        except (MalformedError, KeyError, InputError) as error:
            raise InputError(
                f"{path} is damaged, or was written by a newer peergrad.\n"
                f"Use that version. Or, to join as a newcomer, {KEEP_STATE}."
            ) from error
