"""A stream of JSON objects, one on each line. Each names its own columns, so there is no header."""

from collections.abc import Sequence
from dataclasses import replace

from peergrad.base.errors import InputError
from peergrad.data.loading import with_columns
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.formats.json_lines import (
    Values,
    decimal_of_objects,
    line_values,
    object_rows,
)
from peergrad.data.reading.rows import Rows, folded, listed
from peergrad.data.section import DataSection
from peergrad.data.streams.base import ORIGIN, Names


class ObjectParser:
    def __init__(self, section: DataSection, lines: list[str], agreed: Names) -> None:
        named = section.columns or (section.schema and isinstance(section.label, str))
        self._section = section
        self._keys = agreed.columns or (section.declared_columns if named else ())
        self.heading, self.absent = lines[: section.skip or 0], list[str]()
        values = self._values(lines, bad := BadRows(ORIGIN, skip=True))
        self._decimal = section.decimal or decimal_of_objects(ORIGIN, self._values(lines, bad))
        held = [*object_rows(ORIGIN, values, bad, self._decimal, "line").columns]
        known = set(map(folded, held))
        absent = [name for name in agreed.used if folded(name) not in known]
        if absent and len(agreed.used) - len(absent) < 2:  # the label, and something to learn from
            raise InputError(f"The stream lacks the keys {listed(absent)}. It has {listed(held)}.")

    def _values(self, lines: Sequence[str], bad: BadRows) -> Values:
        return line_values(
            ((n, ln) for n, ln in enumerate(lines, 1) if ln not in self.heading), bad
        )

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        bad = BadRows(ORIGIN, skip=True)
        rows = object_rows(ORIGIN, self._values(lines, bad), bad, self._decimal, "line", self._keys)
        problems += [bad.last] * bad.count
        return with_columns(self._section, replace(rows, keyed=True)) if len(rows) else None
