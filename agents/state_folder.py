"""--state DIR: what a hand-started part keeps, so that it restarts into the same run."""

import fcntl
import os
from pathlib import Path
from typing import TypeVar

import numpy as np

from peergrad.agents import checkpoints
from peergrad.learning.errors import InputError
from peergrad.protocol.packing import MalformedError, pack, unpack

T = TypeVar("T")


class StateFolder:
    """It is locked until the process ends. With no path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        if path is None:
            return
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"--state {path} is in use by another process. Give each part its own folder."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot use --state {path}: {error.strerror}.") from None

    def save(self, name: str, content: object) -> None:
        self.save_packed(name, pack(content))

    def save_packed(self, name: str, packed: bytes) -> None:
        if self.path:
            arrays = {"packed": np.frombuffer(packed, np.uint8)}
            checkpoints.save(self.path / f"{name}.npz", {}, arrays)

    def load(self, name: str, kind: type[T]) -> T | None:
        if not (self.path and (path := self.path / f"{name}.npz").exists()):
            return None
        try:
            return unpack(bytearray(checkpoints.load(path)[1]["packed"]), kind)
        except (MalformedError, KeyError, InputError) as error:
            raise InputError(
                f"{path} is damaged, or was written by a newer peergrad.\n"
                "Use that version, or a fresh --state: the part then joins as a newcomer."
            ) from error
