"""The shared clock at each of a node's async steps, which the baselines need for their order.

It is a number for every step of the run, so all but the latest wait in a temporary file.
"""

import weakref
from array import array
from copy import copy
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, Self

import numpy as np

from peergrad.learning.arrays import Array

HELD = 4096  # numbers, for each node


class Spool:
    """One file for all the nodes of a trial. It is made when it is first needed."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115  (it lives as long as the spool)
        weakref.finalize(self, file.close)
        return file

    def put(self, data: bytes) -> tuple[int, int]:
        return self._file.seek(0, 2), self._file.write(data)

    def get(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)


class Clocks:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._places: list[tuple[int, int]] = []
        self._latest = array("d")

    def extend(self, clocks: Array) -> None:
        self._latest.frombytes(clocks.tobytes())
        if len(self._latest) >= HELD:
            self._places.append(self._spool.put(self._latest.tobytes()))
            del self._latest[:]

    def copy(self) -> Self:
        twin = copy(self)
        twin._places, twin._latest = [*self._places], self._latest[:]
        return twin

    def __bool__(self) -> bool:
        return bool(self._places or self._latest)

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        """So that a checkpoint reads back one node's at a time."""
        spooled = (self._spool.get(*place) for place in self._places)
        return np.frombuffer(bytearray().join((*spooled, self._latest)))
