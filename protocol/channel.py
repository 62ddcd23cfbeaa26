"""Messages on a byte stream between a launcher, its supervisors and their children."""

import struct
from collections.abc import Sequence
from io import BufferedIOBase, RawIOBase

from peergrad.protocol.packing import Bytes, MalformedError, pack_parts

LENGTH = struct.Struct("<Q")
MAX_MESSAGE_BYTES = 2**38  # a shard is one message; text from a login script reads as far more
Reader = RawIOBase | BufferedIOBase


def framed(parts: Sequence[Bytes]) -> list[Bytes]:
    return [LENGTH.pack(sum(map(len, parts))), *parts]


def framed_message(message: object) -> bytes:
    return b"".join(framed(pack_parts(message)))


def read_blob(stream: Reader) -> bytearray:
    """The next message's bytes. Raises EOFError when the other end has gone."""
    (length,) = LENGTH.unpack(_read_exactly(stream, LENGTH.size))
    if length > MAX_MESSAGE_BYTES:
        raise MalformedError(f"unexpected output, starting {LENGTH.pack(length)!r}")
    return _read_exactly(stream, length)


def _read_exactly(stream: Reader, length: int) -> bytearray:
    blob = bytearray(length)
    missing = memoryview(blob)
    while missing:
        try:
            count = stream.readinto(missing)
        except ConnectionError:
            count = 0
        if not count:
            raise EOFError
        missing = missing[count:]
    return blob
