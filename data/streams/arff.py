"""A stream of ARFF, as MOA writes it. Each new heading may have the attributes in another order."""

from collections.abc import Sequence
from dataclasses import replace

from peergrad.base.errors import InputError
from peergrad.data.limits import MAX_COLUMNS
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.formats.arff import attributes, data_records, statements
from peergrad.data.reading.formats.arff import is_arff_heading as is_arff_heading
from peergrad.data.reading.rows import Rows, folded, listed, quoted, unique_names
from peergrad.data.section import DataSection
from peergrad.data.streams.base import ORIGIN, Names, rows_of_cells


class ArffParser:
    def __init__(self, section: DataSection, lines: Sequence[str], agreed: Names) -> None:
        self._section, self._agreed = section, agreed
        self._names = list(agreed.columns)
        self._values: list[list[str]] = []  # of each attribute, if it is nominal
        self._places: list[int | None] = []  # of each column
        self._nominal: set[str] = set()
        self.heading: list[str] = []
        self.absent: list[str] = []
        for _, line in statements(lines):
            if self._values or not self._take_heading(line):
                break
        if agreed.used and self._values and 2 * len(self.absent) >= len(agreed.used):
            raise InputError(f"The stream's ARFF heading lacks {listed(self.absent)}.")

    def _take_heading(self, line: str) -> bool:
        if not is_arff_heading([line]):
            return False
        if self._values or line.casefold().startswith("@relation"):
            self.heading, self._values = [], []
        self.heading = [*self.heading[: MAX_COLUMNS + 1], line]
        if line.casefold().startswith("@data"):
            given, self._values = attributes(ORIGIN, iter(enumerate(self.heading, 1)))
            places = {folded(name): at for at, name in enumerate(unique_names(given))}
            self._names = self._names or unique_names(given)
            self._places = [places.get(folded(name)) for name in self._names]
            self._nominal = {name for name, at in places.items() if self._values[at]}
            self.absent = [name for name in self._agreed.used if folded(name) not in places]
        return True

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        good, bad = [], BadRows(ORIGIN, skip=True)
        for statement in statements(lines):
            try:
                if self._take_heading(statement[1]):
                    continue
            except InputError as error:
                problems.append(str(error).splitlines()[0].rstrip("."))
                continue
            for _, cells in data_records([statement], self._values, bad):
                if cells and len(cells) == len(self._values):
                    good.append(["" if at is None else cells[at] for at in self._places])
                else:
                    problems.append(f"{quoted(statement[1])} does not suit the ARFF heading")
        problems += [bad.last] * bad.count
        if (rows := rows_of_cells(self._section, good, self._names, ".")) is None:
            return None
        columns = rows.columns.items()
        words = {name: own.as_words() for name, own in columns if folded(name) in self._nominal}
        return replace(rows, columns=rows.columns | words)
