"""`agent --data`: a file, or a stream of lines. Only their statistics leave this module."""

import logging
import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from peergrad.agents.sample_sources import Arrivals, Backlog, Passes, SampleCounts, StreamPosition
from peergrad.base.errors import InputError, RunError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.drift import Drift
from peergrad.data.encoding.encoder import encode_labelled, match_columns
from peergrad.data.encoding.extending import Carry
from peergrad.data.encoding.statistics import Statistics, summarize
from peergrad.data.lines import LineEncoder, summarize_lines
from peergrad.data.loading import labelled_rows, read_file
from peergrad.data.reading.feeds import READ_BYTES, Chunk, LineFeed
from peergrad.data.reading.rows import Rows
from peergrad.data.section import DataSection
from peergrad.learning.clipping import Clipper
from peergrad.learning.config import LearningConfig
from peergrad.learning.randomness import Purpose, generator
from peergrad.learning.samples import Feed, Table

log = logging.getLogger("peergrad.agent")
FEWEST_LINES = 10  # to tell a stream's layout from
WARM_UP_LINES, WARM_UP_CHARS = 10_000, 16 * 2**20  # held back for the statistics, at most
ENOUGH_LINES, ENOUGH_CHARS = 1000, 2**19
LINES_AT_ONCE = 250
MAX_SIFTED_BYTES = 256 * 2**20
MAX_BAD_SHARE = 0.1  # of a file's lines; past it, something other than single rows is wrong
_GATHER_S = 0.25
_TRICKLE_S = 0.02  # for more lines to come: twenty take little longer to encode than one


def read_private(section: DataSection, path: Path | str) -> Rows:
    """One node's file, without the rows that have no label to learn from."""
    return labelled_rows(section, read_file(section, Path(path)))


class OwnFile:
    final = True

    def __init__(self, section: DataSection, path: Path, seed: int, node: int) -> None:
        self._section, self._path, self._seed, self._node = section, path, seed, node
        self.name = str(path)
        self._read()

    def _read(self) -> None:
        section, path = self._section, self._path
        self._rows: Rows | None = None
        self._lines: list[str] = []
        try:
            self._rows = read_private(section, path)
            self._statistics = summarize(section, self._rows)
        except InputError:
            if not self._sift():
                raise
        else:
            listed = self._rows.find_all("categorical", section.categorical)
            columns = self._statistics.columns
            if any(columns[name].has_stray_words for name in columns.keys() - listed):
                self._sift()

    def _sift(self) -> bool:
        """Take the file line by line, like a stream, if that leaves out only a few."""
        try:
            if self._path.stat().st_size > MAX_SIFTED_BYTES:
                return False
            lines = self._path.read_text(self._section.charset or "utf-8-sig").split("\n")
            statistics = summarize_lines(self._section, lines)
        except (OSError, ValueError, LookupError):
            return False
        bad = sum(bool(line.strip()) for line in lines) - statistics.rows - statistics.named
        if not statistics.rows or bad > max(1, MAX_BAD_SHARE * statistics.rows):
            return False
        self._rows, self._lines, self._statistics = None, lines, statistics
        return True

    def statistics(self) -> Statistics:
        return self._statistics

    def arrivals(
        self,
        encoding: Encoding,
        config: LearningConfig,
        sample_counts: SampleCounts,
        clipper: Clipper,
        drift: Drift,
    ) -> Arrivals:
        if self._rows is None and not self._lines:  # the encoding was extended
            self._read()
        sample_counts.drift = {}  # each start counts the whole file
        if self._rows is not None:
            table, skipped = encode_labelled(encoding, self._rows, []), 0
            drift.observe(match_columns(encoding, self._rows))
        else:
            encoder = LineEncoder(self._section, encoding, self._lines, drift)
            if (good := encoder.encode(*self._lines)) is None:
                raise InputError(f"{self._path} has no row to use: {encoder.last_problem}.")
            table, skipped = good, encoder.skipped
            _tell_of_skipped(encoder)
        self._rows, self._lines = None, []
        _clip(table, config, clipper)
        log.info("%s: %s rows", self._path, f"{len(table.targets):,}")
        order = generator(self._seed, 0, Purpose.PARTITION, self._node).permutation(
            len(table.targets)
        )
        feed = Feed(table, self._seed, 0, self._node, order)
        return Passes(feed, config, sample_counts, skipped, clipper.clipped)


class OwnStream:
    """One thread reads and another encodes, so that the agent never waits for either."""

    def __init__(self, section: DataSection, feed: LineFeed, saved: StreamPosition | None) -> None:
        self._section, self.name, self._resumed = section, feed.name, saved is not None
        self._chunks: queue.Queue[Chunk | None] = queue.Queue(2)
        self._first: list[Chunk] = []
        self._heading = saved.heading if saved else []
        self._lines = self._chars = 0
        self._ended, self._encoded = False, 0
        self._backlog: Backlog | None = None
        self._encodings: list[Encoding] = []
        self._failure: RunError | None = None
        self._statistics, self._gathering = Statistics(), threading.Lock()
        threading.Thread(target=self._read, args=(feed, saved), daemon=True).start()

    @property
    def final(self) -> bool:
        return self._ended or self._lines >= WARM_UP_LINES or self._chars >= self._most_chars

    @property
    def _most_chars(self) -> int:
        """Long lines take a board's memory. They are worth it only to find a second class."""
        label = self._statistics.columns.get(self._statistics.label)
        lacking = label and label.tally is not None and len(label.tally) < 2
        return WARM_UP_CHARS if lacking or self._lines < ENOUGH_LINES else ENOUGH_CHARS

    def statistics(self) -> Statistics:
        """Of the lines that have come so far. After a restart, they have no say in the columns."""
        with self._gathering:
            before = (self._lines, self._ended)
            self._gather()
            if self._telling and not self._resumed and before != (self._lines, self._ended):
                self._statistics = summarize_lines(self._section, self._first_lines())
            return self._statistics

    @property
    def _telling(self) -> bool:
        return self.final or self._lines >= FEWEST_LINES

    def _first_lines(self) -> list[str]:
        return [*self._heading, *(line for chunk in self._first for line in chunk.lines)]

    def _gather(self) -> None:
        until = time.monotonic() + _GATHER_S  # a steady stream never leaves a gap
        while not self.final and time.monotonic() < until:
            try:
                chunk = self._chunks.get(timeout=0.005)
            except queue.Empty:
                break
            if chunk is None:
                self._ended = True
            else:
                self._first.append(chunk)
                self._lines += len(chunk.lines)
                self._chars += sum(map(len, chunk.lines))
        if self._failure:
            raise self._failure

    def arrivals(
        self,
        encoding: Encoding,
        config: LearningConfig,
        sample_counts: SampleCounts,
        clipper: Clipper,
        drift: Drift,
    ) -> Arrivals:
        """Called again with an extended encoding, it goes on with that."""
        earlier, self._coding = self._encodings, (encoding, clipper, drift)
        self._encodings = [*earlier, encoding]
        if self._backlog:
            carry = {old.extensions: Carry.between(old, encoding).features for old in earlier}
            self._backlog.extend(carry)
            return self._backlog
        with self._gathering:
            telling = self._statistics.rows or (self._resumed and self._lines >= FEWEST_LINES)
            first_lines = self._first_lines() if telling else ()
            encoder = LineEncoder(self._section, encoding, first_lines, drift)
        encoder.skipped, clipper.clipped = sample_counts.skipped, sample_counts.clipped
        self._backlog = backlog = Backlog(config, sample_counts)
        work = (encoder, clipper, config, backlog)
        threading.Thread(target=self._encode, args=work, daemon=True).start()
        return backlog

    def has_used(self, lines: int) -> bool:
        """Whether each of its first lines has been learned from, or skipped."""
        return self._encoded >= lines and not (self._backlog and self._backlog.ready)

    def _read(self, feed: LineFeed, saved: StreamPosition | None) -> None:
        try:
            for chunk in feed.chunks(saved):
                self._chunks.put(chunk)
                if sum(map(len, chunk.lines)) < READ_BYTES // 8:
                    time.sleep(_TRICKLE_S)
        except Exception as error:
            self._failure = RunError(f"Cannot read {feed.name}: {error}.")
        finally:
            self._chunks.put(None)

    def _all_chunks(self) -> Iterator[Chunk]:
        self._first.reverse()
        while self._first:
            yield self._first.pop()
        if not self._ended:
            yield from iter(self._chunks.get, None)
        if self._failure:
            raise self._failure

    def _encode(
        self, encoder: LineEncoder, clipper: Clipper, config: LearningConfig, backlog: Backlog
    ) -> None:
        told, learned = encoder.skipped / 2, 0  # `learned` rows are read again after a restart
        try:
            encoder.encode(*self._heading)
            for lines, start in self._all_chunks():
                if start.rows:
                    learned, encoder.skipped = start.rows, start.skipped
                start = replace(start, rows=0, skipped=encoder.skipped, heading=encoder.heading)
                for first in range(0, len(lines), LINES_AT_ONCE):
                    encoding, latest, drift = self._coding
                    if latest is not clipper:
                        latest.clipped, clipper = clipper.clipped, latest
                        encoder.extend(encoding, drift)
                    if (table := encoder.encode(*lines[first : first + LINES_AT_ONCE])) is None:
                        continue
                    old = min(learned, count := len(table.targets))
                    if old < count:
                        table = table.subset(np.arange(old, count)) if old else table
                        _clip(table, config, clipper)
                        backlog.put(
                            table, replace(start, rows=start.rows + old), encoding.extensions
                        )
                    learned, start = learned - old, replace(start, rows=start.rows + count)
                backlog.skipped, backlog.clipped = encoder.skipped, clipper.clipped
                self._encoded += len(lines)
                if encoder.skipped > 2 * told:
                    told = encoder.skipped
                    _tell_of_skipped(encoder)
        except ModuleNotFoundError as error:  # the command explains it
            backlog.failure = error
        except Exception as error:
            backlog.failure = self._failure or RunError(f"Cannot encode the stream: {error!r}.")
        else:
            log.info("%s has ended", self.name)
            backlog.closed = True


def _clip(table: Table, config: LearningConfig, clipper: Clipper) -> None:
    numeric = config.model.loss.task == "regression"
    clipper.clip(table.features, table.targets if numeric else None)


def _tell_of_skipped(encoder: LineEncoder) -> None:
    log.warning("bad rows skipped: %d; in the last, %s", encoder.skipped, encoder.last_problem)
