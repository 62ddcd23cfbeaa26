"""The idx format of MNIST: one array, after a few bytes that give its type and shape."""

import math
import struct

import numpy as np

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading import files
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.memory import read_memory
from peergrad.data.reading.rows import Pixels, Rows

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Idx(DataFormat):
    name = "idx"
    rank = 1

    def recognises(self, file: DataFile) -> bool:
        head = file.head
        return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _TYPES and head[3] > 0

    def read(self, file: DataFile) -> Rows:
        if (array := read_array(file)).ndim == 1:
            raise InputError(
                f"{file.origin} is an idx file of labels.\n"
                "Give the file of images as the data, and this one as data.labels."
            )
        return read_memory(array, origin=file.origin)


def read_array(file: DataFile) -> Pixels:
    head = file.head
    if not Idx().recognises(file) or len(head) < (start := 4 + 4 * head[3]):
        raise InputError(f"{file.origin} does not start as an idx file does.")
    shape, kind = struct.unpack(f">{head[3]}I", head[4:start]), np.dtype(_TYPES[head[2]])
    limits.check_images(file.origin, shape)
    size = math.prod(shape) * kind.itemsize
    with files.unpacked(file.path) as (content, _):
        limits.check_expansion(file.origin, file.path.stat().st_size, size)
        content.read(start)
        values = bytearray()
        while len(values) <= size and (chunk := content.read(files.CHUNK)):
            values += chunk
    if len(values) != size:
        raise InputError(
            f"{file.origin} is an idx file of shape {shape}, but has "
            f"{'fewer' if len(values) < size else 'more'} values. Get it again."
        )
    return np.frombuffer(values, kind).reshape(shape)
