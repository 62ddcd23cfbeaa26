"""What neighbours send each other: a checksum, a msgpack header, and vectors as raw bytes.

`decode` checks everything that can be checked without knowing the sender. docs/protocol.md
describes the bytes.
"""

import math
import struct
from dataclasses import dataclass
from typing import Literal, get_args
from zlib import crc32

import msgpack
import numpy as np

from peergrad.learning.arrays import Array, Ints
from peergrad.protocol.packing import VERSION, Bytes, MalformedError

Phase = Literal["joining", "learning", "done"]
MAX_HEADER_BYTES = 1024
MAX_ADDRESS_LENGTH = 300
MAX_COUNT = 2**53

_PHASES = get_args(Phase)
_WORD = struct.Struct("<I")
_PREFIX = struct.Struct("<II")  # checksum of the rest, length of the header
_ESTIMATE, _HELLO = 0, 1
_FLOAT64 = np.dtype("<f8")


@dataclass(slots=True)
class Frame:
    sender: int
    incarnation: int  # the sender's
    addressee: int  # the receiver's incarnation as the sender knows it, or 0
    serial: int  # from 1 in each incarnation, counted apart for the two kinds
    round: int
    vectors: list[Array]
    tally: Ints | None  # in async mode, the steps that each node is known to have taken


@dataclass(slots=True)
class Estimate(Frame):
    """One round's payload: the vectors and counts that the algorithm sends."""

    counts: list[float]


@dataclass(slots=True)
class Hello(Frame):
    """A handshake, a sign of life, and a way to say "I have sent all up to `round`".

    To a neighbour that is joining, `vectors` are the sender's iterate and reported estimate.
    """

    phase: Phase
    address: str
    asks: bool  # for a hello in return
    seconds: float  # since learning began


class Codec:
    """Every frame of a run has the same shape, which both ends know in advance."""

    def __init__(
        self, run: str, size: int, vectors: int, counts: int, float32: bool, tally: int
    ) -> None:
        self._run = run
        self._size = size
        self._vectors = vectors
        self._counts = counts
        self._dtype = np.dtype("<f4") if float32 else _FLOAT64
        self._tally = tally
        self._pack = msgpack.Packer().pack
        self.max_frame_bytes = (
            _PREFIX.size + MAX_HEADER_BYTES + 8 * (tally + max(vectors, 2) * size)
        )

    def encode(self, frame: Estimate | Hello) -> bytes:
        own: list[float] | tuple[object, ...]
        if isinstance(frame, Estimate):
            kind, own, dtype = _ESTIMATE, frame.counts, self._dtype
        else:
            kind, dtype = _HELLO, _FLOAT64
            own = (frame.phase, frame.address, frame.asks, frame.seconds)
        who = (frame.sender, frame.incarnation, frame.addressee)
        header = self._pack((VERSION, self._run, kind, *who, frame.serial, frame.round, own))
        head = _WORD.pack(len(header)) + header + bytes(-len(header) % 8)
        parts = [np.ascontiguousarray(vector, dtype).data for vector in frame.vectors]
        if frame.tally is not None:
            parts.insert(0, frame.tally.data)
        checksum = crc32(head)
        for part in parts:
            checksum = crc32(part, checksum)
        return b"".join((_WORD.pack(checksum), head, *parts))

    def decode(self, data: Bytes) -> Estimate | Hello:
        try:
            return self._decode(data)
        except (ValueError, TypeError, struct.error) as error:
            raise MalformedError(str(error) or type(error).__name__) from error

    def _decode(self, data: Bytes) -> Estimate | Hello:
        checksum, length = _PREFIX.unpack_from(data)
        if length > MAX_HEADER_BYTES or len(data) > self.max_frame_bytes:
            raise ValueError("too large")
        view = memoryview(data)
        if crc32(view[4:]) != checksum:
            raise ValueError("wrong checksum")
        version, run, kind, *numbers, own = msgpack.unpackb(view[8 : 8 + length])
        if version != VERSION or run != self._run:
            raise ValueError("of another run or version")
        sender, incarnation, addressee, serial, round_ = numbers
        for number in numbers:
            if type(number) is not int or not 0 <= number <= MAX_COUNT:
                raise ValueError("a count out of range")

        offset, tally = 8 + length + -length % 8, None
        if self._tally:
            tally = np.frombuffer(data, "<i8", self._tally, offset)
            offset += tally.nbytes
            if tally.view("<u8").max() > MAX_COUNT // self._tally:
                raise ValueError("a count out of range")

        if kind == _ESTIMATE and type(own) is list and len(own) == self._counts:
            for count in own:
                if not -MAX_COUNT <= count <= MAX_COUNT:
                    raise ValueError("a count out of range")
            vectors = self._read(data, offset, self._vectors, self._dtype)
            return Estimate(sender, incarnation, addressee, serial, round_, vectors, tally, own)
        phase, address, asks, seconds = own
        if not (kind == _HELLO and phase in _PHASES and 0 <= seconds <= MAX_COUNT):
            raise ValueError("an unknown kind of frame")
        if type(address) is not str or len(address) > MAX_ADDRESS_LENGTH:
            raise ValueError("no address")
        vectors = self._read(data, offset, 2, _FLOAT64) if offset != len(data) else []
        who = (sender, incarnation, addressee)
        return Hello(*who, serial, round_, vectors, tally, phase, address, bool(asks), seconds)

    def _read(self, data: Bytes, offset: int, count: int, dtype: np.dtype) -> list[Array]:
        numbers = np.frombuffer(data, dtype, -1, offset)
        size = self._size
        if len(numbers) != count * size:
            raise ValueError("the wrong length")
        if dtype is not _FLOAT64:
            numbers = numbers.astype(np.float64)
        if not math.isfinite(numbers.dot(numbers)):
            raise ValueError("not finite")
        return [numbers] if count == 1 else [numbers[k * size :][:size] for k in range(count)]
