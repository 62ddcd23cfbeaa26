"""The one way to open a user's file: unpack it within the limits, and decode its text."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from peergrad.base.errors import InputError
from peergrad.data import limits

CHUNK = 2**20  # below the limit on a line, so that only a chunk's ends can break it
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)
ZIP = b"PK\x03\x04"
DAMAGED = "\ufffd"


def shown(path: Path) -> str:
    return str(path) if str(path).isprintable() else repr(str(path))


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(
            f"{shown(path)} can't be read: {error}.\nIf it is damaged or cut short, get it again."
        ) from None


def first_bytes(path: Path) -> bytes:
    """As stored. Refuses what is not a file, or is empty."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{shown(path)} is a folder, a pipe or a device. Name a file.")
        with path.open("rb") as file:
            start = file.read(8)
    except FileNotFoundError:
        raise InputError(
            f"The file {shown(path)} does not exist. Check its path; a URL is not fetched."
        ) from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"The file {shown(path)} can't be opened: {error}.") from None
    if not start:
        raise InputError(f"The file {shown(path)} is empty.")
    return start


class Unpacked(NamedTuple):
    content: IO[bytes]
    stored: IO[bytes]  # its position tells how much was needed for the content so far


@contextmanager
def unpacked(path: Path) -> Iterator[Unpacked]:
    """From inside gzip, bzip2, xz or a zip of one file. The caller limits the content's size."""
    start = first_bytes(path)
    with reporting_damage(path), path.open("rb") as stored:
        content: IO[bytes] = stored
        if start.startswith(b"\x1f\x8b"):
            content = cast(IO[bytes], gzip.GzipFile(fileobj=stored))
        elif start.startswith(b"BZh") and start[4:] == b"1AY&":
            content = bz2.BZ2File(stored)
        elif start.startswith(b"\xfd7zXZ"):
            content = lzma.LZMAFile(stored)  # noqa: SIM115 (it holds nothing but `stored`)
        elif start.startswith(ZIP):
            content = _only_member(path, zipfile.ZipFile(stored))
        yield Unpacked(content, stored)


def _only_member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError(f"{shown(path)} is an office document that is not read. Save it as CSV.")
    if len(names) != 1:
        raise InputError(f"{shown(path)} holds {len(names)} files. Unpack it, and name one.")
    return archive.open(names[0])


def read_bytes(path: Path, most: int) -> bytes:
    """The whole content, unpacked, of a file that may hold `most` bytes."""
    size = 0
    with unpacked(path) as (content, stored):  # measured first: a refusal takes no memory
        while chunk := content.read(CHUNK):
            size += len(chunk)
            limits.check_size(shown(path), size, most)
            limits.check_expansion(shown(path), stored.tell(), size)
    with unpacked(path) as (content, _):
        return content.read(size)


def decoded(path: Path, content: bytes, charset: str | None = None) -> str:
    """The text of what `read_bytes` gave, with plain newlines."""
    with decoding(path, charset):
        text = io.TextIOWrapper(io.BytesIO(content), charset or "utf-8-sig").read()
    if "\0" in text:
        raise _not_text(f"{shown(path)}, with a zero byte,", charset)
    return text.replace("\ufeff", "")


def lines(path: Path, charset: str | None = None, lenient: bool = False) -> Iterator[str]:
    """Without their ends, and within the limits, however few of them are asked for.

    If `lenient`, what is not text becomes `DAMAGED`. A power cut leaves such bytes in a log.
    """
    for block in line_blocks(path, charset, lenient):
        yield from block.split("\n")


def line_blocks(path: Path, charset: str | None, lenient: bool = False) -> Iterator[str]:
    """Runs of whole lines, without the end of the last."""
    origin, count, size, rest = shown(path), 0, 0, ""
    with unpacked(path) as (content, stored), decoding(path, charset):
        limits.check_size(origin, path.stat().st_size, limits.MAX_FILE_BYTES)
        text = io.TextIOWrapper(content, charset or "utf-8-sig", "replace" if lenient else None)
        while chunk := text.read(CHUNK):
            limits.check_expansion(origin, stored.tell(), size := size + len(chunk))
            chunk = rest + chunk.replace("\ufeff", "")  # files joined end to end have a mark each
            if len(chunk.partition("\n")[0]) > limits.MAX_LINE_CHARS:
                raise InputError(
                    f"{origin}, line {count + 1}: longer than the limit of "
                    f"{limits.MAX_LINE_CHARS:,} characters. Put each row on a line of its own."
                )
            if "\0" in chunk and lenient:
                chunk = chunk.replace("\0", DAMAGED)
            elif "\0" in chunk:
                line = count + 1 + chunk.count("\n", 0, chunk.index("\0"))
                raise _not_text(f"{origin}, with a zero byte on line {line},", charset)
            limits.check_shape(origin, count := count + chunk.count("\n"), 1)
            block, ended, rest = chunk.rpartition("\n")
            if ended:
                yield block
    if rest:
        yield rest


@contextmanager
def decoding(path: Path, charset: str | None) -> Iterator[None]:
    try:
        yield
    except LookupError:
        raise InputError(f"data.charset = {charset!r} is not a known text encoding.") from None
    except UnicodeError:
        raise _not_text(shown(path), charset) from None


class NotTextError(InputError):
    """Its first line suits any file. The second advises a key that only data files have."""


def _not_text(origin: str, charset: str | None) -> InputError:
    return NotTextError(
        f"{origin} is not {charset or 'UTF-8'} text, nor a binary format that is read.\n"
        'Save it as UTF-8, or set data.charset, such as "cp1252" or "utf-16". '
        'If only some lines are damaged, set data.bad_rows = "skip".'
    )
