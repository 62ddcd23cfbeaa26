"""Where a stream's lines come from, with their position in it; and the reader of pipes."""

import codecs
import io
import logging
import os
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from peergrad.agents.sample_sources import StreamPosition
from peergrad.data.limits import MAX_LINE_CHARS

log = logging.getLogger("peergrad.agent")
READ_BYTES = 2**16
OPENING_LINES = 32  # by which a pipe that starts over is known
FEWEST_DIFFERENT = 10  # among them: an idle machine's lines are all alike, yet new


class Chunk(NamedTuple):
    lines: list[str]
    start: StreamPosition  # its `rows` were learned before a restart


class LineFeed(Protocol):
    name: str  # for messages

    def chunks(self, saved: StreamPosition | None) -> Iterator[Chunk]:
        """From the `saved` position on. It blocks while there is nothing new."""


class Pipe:
    """Standard input, or a named pipe. An `endless` named pipe outlasts each of its writers."""

    def __init__(self, path: Path | None, charset: str | None, endless: bool) -> None:
        self._path, self._endless = path, endless
        self.name = str(path or "standard input")
        decoder = codecs.getincrementaldecoder(charset or "utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)

    def chunks(self, saved: StreamPosition | None) -> Iterator[Chunk]:
        """A writer that starts over after a restart, as `tail -n +1` does, is not learned twice."""
        known = saved.opening if saved and len(set(saved.opening)) >= FEWEST_DIFFERENT else []
        opening: list[int] = []
        held: list[str] = []
        count = learned = rows = 0
        for lines in self._lines():
            opening = opening + [_checksum(line) for line in lines[: OPENING_LINES - len(opening)]]
            if saved and known:
                held += lines
                if opening[: len(known)] == known:
                    learned, rows = saved.offset, saved.rows
                    log.info("the stream starts over, so what was learned of it is passed over")
                elif opening == known[: len(opening)]:
                    continue
                lines, held, known = held, [], []
            first = max(learned - count, 0)
            if lines[first:]:
                start = StreamPosition(count + first, opening=opening)
                if saved and rows:
                    start, rows = replace(start, rows=rows, skipped=saved.skipped), 0
                yield Chunk(lines[first:], start)
            count += len(lines)
        if held:
            yield Chunk(held, StreamPosition(opening=opening))

    def _lines(self) -> Iterator[list[str]]:
        if self._path is None:
            descriptor = sys.stdin.fileno()
        else:  # with a writer of its own, a pipe never ends
            descriptor = os.open(self._path, os.O_RDWR if self._endless else os.O_RDONLY)
        rest = ""
        while data := os.read(descriptor, READ_BYTES):
            *lines, rest = (rest + self._decoder.decode(data)).split("\n")
            rest = rest[: MAX_LINE_CHARS + 1]  # enough to be skipped as too long
            if lines:
                yield lines
        if rest:
            yield [rest]


def _checksum(line: str) -> int:
    return zlib.crc32(line.encode(errors="replace"))
