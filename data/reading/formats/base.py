"""What a data format is, and what formats share. A library is imported only in order to read."""

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Protocol

from peergrad.data import limits
from peergrad.data.reading import files
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import sample
from peergrad.data.reading.layout import Hints
from peergrad.data.reading.records import ended
from peergrad.data.reading.rows import Rows

HEAD_BYTES = 2**16
MOST_DAMAGED = 0.02  # of the first lines


class DataFile:
    """A file to recognise and read. To recognise it, only its start is unpacked."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self.path, self.hints, self.origin = path, hints, files.shown(path)
        self.first_bytes = files.first_bytes(path)  # as stored
        self.bad_rows = BadRows(self.origin, hints.bad_rows == "skip")

    @cached_property
    def members(self) -> dict[str, int]:
        """The unpacked size of each file inside, if this is a zip archive."""
        if not self.first_bytes.startswith(files.ZIP):
            return {}
        with files.reporting_damage(self.path), zipfile.ZipFile(self.path) as archive:
            return {member.filename: member.file_size for member in archive.infolist()}

    @cached_property
    def head(self) -> bytes:
        """The start of the unpacked content."""
        with files.unpacked(self.path) as (content, _):
            return content.read(HEAD_BYTES)

    @cached_property
    def head_text(self) -> str:
        """For a format whose lines may be longer than `first_lines` allows."""
        with files.decoding(self.path, self.hints.charset):
            return self.head.decode(self.hints.charset or "utf-8", "replace").lstrip("\ufeff")

    @cached_property
    def first_lines(self) -> list[str]:
        lines = files.lines(self.path, self.hints.charset, self._skips_damage)
        found = sample(lines, self.hints.skip)
        return ["" if self._skips_damage and files.DAMAGED in line else line for line in found]

    @cached_property
    def _skips_damage(self) -> bool:
        """Not if it is in the first line, or in many: then the charset is wrong."""
        if not self.bad_rows.skip:
            return False
        found = sample(files.lines(self.path, self.hints.charset, lenient=True))
        damaged = [files.DAMAGED in line for line in found if line.strip()]
        return not any(damaged[:1]) and sum(damaged) <= max(1, MOST_DAMAGED * len(damaged))

    @cached_property
    def line_count(self) -> int:
        blocks = files.line_blocks(self.path, self.hints.charset, self._skips_damage)
        return sum(block.count("\n") + 1 for block in blocks)

    def lines(self) -> Iterator[str]:
        """The whole file passes the limits first, before any of it is parsed or held in memory."""
        limits.check_shape(self.origin, self.line_count, 1)
        found = files.lines(self.path, self.hints.charset, self._skips_damage)
        return self._without_damaged(found) if self._skips_damage else found

    def _without_damaged(self, lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if damaged := files.DAMAGED in line:
                self.bad_rows.add(f"line {number}", "it has bytes that are not text")
            yield "" if damaged else line


class DataFormat(ABC):
    name: ClassVar[str]  # as data.format spells it
    #: Lower ranks are asked first: 0 looks at `first_bytes` or `members`, 1 at `head`, and
    #: the others at `first_lines`, which a binary file doesn't have.
    rank: ClassVar[float] = 3

    @abstractmethod
    def recognises(self, file: DataFile) -> bool:
        """By its content, since names mislead."""

    @abstractmethod
    def read(self, file: DataFile) -> Rows: ...


class TextReader(Protocol):
    @property
    def heading(self) -> list[str]:
        """The lines that a new reader must see, to go on from here."""

    @property
    def absent(self) -> list[str]:
        """The model's columns that the latest header lacks. They count as missing."""

    def read(self, lines: Iterable[str], bad: BadRows) -> Rows:
        """The good rows among the next lines. Places in messages count from the first of these."""


class TextFormat(DataFormat):
    """A format with a row on each line, which a stream may have. A file is a stream that ends."""

    @abstractmethod
    def suits(self, lines: Sequence[str]) -> bool:
        """By the first lines."""

    @abstractmethod
    def reader(self, origin: str, lines: Sequence[str], hints: Hints) -> TextReader:
        """For text that starts with these lines, which it is then given like the rest."""

    def recognises(self, file: DataFile) -> bool:
        return self.suits(file.first_lines)

    def read(self, file: DataFile) -> Rows:
        hints = replace(file.hints, lines=file.line_count)
        reader = self.reader(file.origin, file.first_lines, hints)
        return ended(reader.read(file.lines(), file.bad_rows), file.bad_rows)


class Preamble:
    """The lines above the first row. The `repeated` ones come again when a log is rotated."""

    def __init__(self, lines: Sequence[str], repeated: Collection[str]) -> None:
        self._ahead, self._repeated = [*reversed(lines)], set(repeated)

    def blanked(self, lines: Iterable[str]) -> Iterator[str]:
        """With those lines empty, so that the others keep their numbers."""
        for line in lines:
            if self._ahead and self._ahead.pop() == line:
                yield ""
                continue
            self._ahead.clear()
            yield "" if self._repeated and line in self._repeated else line
