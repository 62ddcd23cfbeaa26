"""What the parsers of streams share."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from peergrad.data.loading import with_columns
from peergrad.data.reading.cells import columns_of
from peergrad.data.reading.rows import Decimal, Rows, table
from peergrad.data.section import DataSection

ORIGIN = "the stream"


class Names(NamedTuple):
    """The columns that the agents agreed on, and those of them that the model uses."""

    columns: Sequence[str] = ()
    used: Collection[str] = ()


class Parser(Protocol):
    """A shallow copy is a parser of its own."""

    @property
    def heading(self) -> list[str]:
        """The lines that a new parser must see, to go on from here."""

    @property
    def absent(self) -> list[str]:
        """The model's columns that the latest header lacks. They count as missing."""

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        """The good rows. What was wrong with each of the others is added to `problems`."""


def rows_of_cells(
    section: DataSection, cells: list[list[str]], names: Sequence[str], decimal: Decimal
) -> Rows | None:
    if not cells:
        return None
    return with_columns(section, table(ORIGIN, columns_of(ORIGIN, cells, decimal), names, decimal))
