"""A stream of LIBSVM rows."""

from collections.abc import Sequence

from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.formats import libsvm
from peergrad.data.reading.rows import Rows
from peergrad.data.streams.base import ORIGIN


class LibsvmParser:
    def __init__(self, titles: list[str]) -> None:
        self.heading, self.absent = titles, list[str]()

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        found = libsvm.numbered_rows(line for line in lines if line not in self.heading)
        rows, _ = libsvm.parse_good(ORIGIN, list(found), bad := BadRows(ORIGIN, skip=True))
        problems += [bad.last] * bad.count
        return rows
