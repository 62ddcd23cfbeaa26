"""Rows that arrive as lines of text, one row a line. By default a bad one is only skipped."""

import logging
from collections.abc import Sequence
from copy import copy
from itertools import product

import numpy as np

from peergrad.base.arrays import Mask
from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.cleaning import cleaned, labelled_rows, unfit_cells
from peergrad.data.encoding.drift import Drift
from peergrad.data.encoding.encoder import encode, match_columns
from peergrad.data.encoding.statistics import Statistics, summarize
from peergrad.data.limits import MAX_COLUMNS, MAX_LINE_CHARS, MAX_MAGNITUDE
from peergrad.data.reading.cells import SKIP
from peergrad.data.reading.dialect import SEPARATORS
from peergrad.data.reading.rows import Rows, listed, quoted
from peergrad.data.section import DataSection
from peergrad.data.streams import parser_for
from peergrad.data.streams.arff import is_arff_heading
from peergrad.data.streams.base import Names, Parser
from peergrad.learning.samples import Table

log = logging.getLogger("peergrad.agent")


def _tidy(lines: Sequence[str]) -> list[str]:
    """Without those that are too long."""
    return [line.lstrip("\ufeff").rstrip("\r\n") for line in lines if len(line) <= MAX_LINE_CHARS]


def _parse(parser: Parser, lines: Sequence[str]) -> tuple[Rows | None, list[str]]:
    """The good rows, and what was wrong with each of the others."""
    problems = ["a line is too long" for line in lines if len(line) > MAX_LINE_CHARS]
    return parser.parse(_tidy(lines), problems), problems


def summarize_lines(section: DataSection, first_lines: Sequence[str]) -> Statistics:
    """The statistics of the good rows among a stream's first lines, which may be none."""
    if sum(bool(line.strip()) for line in first_lines) < 2:  # one line may be a header
        return Statistics()
    rows, _ = _parse(parser_for(section, _tidy(first_lines), Names()), first_lines)
    if rows is None or not len(rows := labelled_rows(section, rows, skip=True)):
        return Statistics()
    return summarize(section, rows)


class LineEncoder:
    """Encodes a stream. `skipped` counts its bad rows, and `last_problem` describes the latest.

    Without `first_lines`, the stream's layout is taken from the first line that fits `encoding`.
    """

    def __init__(
        self,
        section: DataSection,
        encoding: Encoding,
        first_lines: Sequence[str] = (),
        drift: Drift | None = None,
    ) -> None:
        self._section, self._encoding, self._drift = section, encoding, drift
        used = [encoding.label.column, *encoding.used_columns]
        self._names = Names(encoding.columns, used) if encoding.named else Names()
        self._absent: list[str] = []
        self._parser: Parser | None = None
        self._early: list[str] = []  # a header, or the like, that no row has followed yet
        self.skipped = 0
        self.last_problem: str | None = None
        if sum(bool(line.strip()) for line in first_lines) > 1:
            self._parser = self._matching_parser(section, first_lines)
        # Started from single lines, it cannot tell titles from bad rows, but data.skip counts them.
        self._titles_unseen = 0 if self._parser else section.skip or 0

    @property
    def heading(self) -> list[str]:
        """What a new encoder must be given first, to go on from here."""
        heading = self._parser.heading if self._parser else self._early
        return [""] * self._titles_unseen + heading

    def extend(self, encoding: Encoding, drift: Drift) -> None:
        """Go on with an extension of its encoding, which has the same columns."""
        self._encoding, self._drift = encoding, drift

    def encode(self, *lines: str) -> Table | None:
        """The good rows among these lines. Many lines in one call cost far less than one each."""
        while self._parser is None and lines:
            self._try_to_start(lines[0])
            lines = lines[self._parser is None :]
        if self._parser is None:
            return None
        rows, problems = _parse(self._parser, lines)
        self._tell_of_absent(self._parser.absent)
        self._skip(len(problems), problems[-1] if problems else "")
        return None if rows is None else self._encode_good(rows)

    def _matching_parser(self, section: DataSection, lines: Sequence[str]) -> Parser:
        parser = parser_for(section, _tidy(lines), self._names)
        rows, _ = _parse(copy(parser), lines)
        if rows is None or (rows.matrix is None) != (self._encoding.sparse is None):
            raise InputError("The stream has no row in the format of the other agents' data.")
        if self._encoding.label.column not in match_columns(self._encoding, rows):
            raise InputError(f"The stream lacks the label, {quoted(self._encoding.label.column)}.")
        return parser

    def _try_to_start(self, line: str) -> None:
        if not line.strip():
            return
        if is_arff_heading([*self._early[:1], line]) and len(self._early) < 2 * MAX_COLUMNS:
            self._early.append(line[:MAX_LINE_CHARS])
            return
        problem = ""
        # So few lines may point to the wrong separator, but only the right one fits the encoding.
        given = self._section.separator
        marks = [given, *(mark for mark in f"{SEPARATORS} " if mark in line and not given)]
        for lines, separator in product(([*self._early, line], [line]), marks):
            section = self._section.model_copy(update={"skip": None, "separator": separator})
            try:
                parser = self._matching_parser(section, lines)
            except InputError as error:
                problem = problem or str(error)
                continue
            rows, _ = _parse(copy(parser), [line])
            if rows is not None and not (problem := self._faults(rows)[1]):
                self._parser = parser
                self._skip(len(self._early) * (len(lines) == 1), "a first line fits no row")
                return
        if self._early and is_arff_heading(self._early):
            self._skip(1, problem)
            return
        self._skip(len(self._early), problem)
        self._early = [line[:MAX_LINE_CHARS]]

    def _faults(self, rows: Rows) -> tuple[Mask, str]:
        """Which rows are bad, and what is wrong with one of them."""
        encoding = self._encoding
        columns = match_columns(encoding, rows)
        unfit = unfit_cells(encoding, columns)
        targets, unknown = encoding.label.encode(columns[encoding.label.column])
        unfit[encoding.label.column] = unknown | (np.abs(targets) > MAX_MAGNITUDE)
        if self._section.bad_rows != "error":  # which a row with no label to learn from is not
            unfit[encoding.label.column] |= np.isnan(targets)
        bad = np.logical_or.reduce(list(unfit.values()))
        for name, cells in unfit.items():
            if cells.any():
                cell = quoted(columns[name].text(int(cells.argmax())))
                return bad, f"column {quoted(name)} holds {cell}"
        return bad, ""

    def _encode_good(self, rows: Rows) -> Table | None:
        bad, problem = self._faults(rows := cleaned(rows, self._encoding.reading))
        self._skip(int(bad.sum()), problem)
        if bad.all():
            return None
        features, targets = encode(self._encoding, rows := rows.take(np.flatnonzero(~bad)))
        if self._drift:
            self._drift.observe(match_columns(self._encoding, rows))
        assert targets is not None
        table, labelled = Table(features, targets), np.flatnonzero(~np.isnan(targets))
        if len(labelled) == len(targets):
            return table
        self.skipped += len(targets) - len(labelled)
        return table.subset(labelled) if len(labelled) else None

    def _skip(self, count: int, problem: str) -> None:
        if count and self._section.bad_rows == "error":
            raise InputError(f"The stream has a bad row: {problem}.\nFix its writer, or {SKIP}.")
        if count:
            self.skipped += count
            self.last_problem = problem

    def _tell_of_absent(self, absent: list[str]) -> None:
        if absent and absent != self._absent:
            log.warning("the stream's header lacks %s, which count as missing", listed(absent))
        self._absent = absent
