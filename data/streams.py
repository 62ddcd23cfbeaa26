"""Lines as they arrive, read by the readers of text files. A bad one spoils no other."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from peergrad.base.errors import InputError
from peergrad.data.loading import with_columns
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.dialect import sample
from peergrad.data.reading.formats import BY_RANK, FORMATS
from peergrad.data.reading.formats.base import DataFormat, TextFormat, TextReader
from peergrad.data.reading.formats.unread import refuse_unread_rows
from peergrad.data.reading.rows import Rows
from peergrad.data.section import DataSection

ORIGIN = "the stream"
_STREAMED = "Send a table, JSON Lines, ARFF or LIBSVM, as plain text with one row a line."


class Names(NamedTuple):
    """The columns that the agents agreed on, and those of them that the model uses."""

    columns: Sequence[str] = ()
    used: Collection[str] = ()


@dataclass
class Parser:
    section: DataSection
    reader: TextReader

    def __copy__(self) -> "Parser":
        return Parser(self.section, deepcopy(self.reader))

    @property
    def heading(self) -> list[str]:
        return self.reader.heading

    @property
    def absent(self) -> list[str]:
        return self.reader.absent

    def parse(self, lines: Sequence[str], problems: list[str]) -> Rows | None:
        """The good rows. What was wrong with each of the others is added to `problems`."""
        rows = self.reader.read(lines, bad := BadRows(ORIGIN, skip=True))
        problems += [bad.last] * bad.count
        return with_columns(self.section, rows) if len(rows) else None


def parser_for(section: DataSection, first_lines: Sequence[str], agreed: Names) -> Parser:
    lines = sample(first_lines, section.skip)
    kind = FORMATS[section.format]() if section.format else _format_of(section, lines)
    if not isinstance(kind, TextFormat):
        raise InputError(f'data.format = "{kind.name}" is for whole files.\n{_STREAMED}')
    by_name = isinstance(section.label, str) and not all(map(str.isdecimal, section.schema or ()))
    declared = section.declared_columns if section.columns or by_name else ()
    hints = replace(
        section.hints,
        names=agreed.columns or section.hints.names,
        columns=agreed.columns or declared,
        used=agreed.used,
        lenient=True,
        streamed=True,
    )
    return Parser(section, kind.reader(ORIGIN, lines, hints))


def _format_of(section: DataSection, lines: Sequence[str]) -> DataFormat:
    lines = lines[section.skip or 0 :]
    kind = next(each for each in BY_RANK if isinstance(each, TextFormat) and each.suits(lines))
    if kind.name in ("jsonl", "arff"):
        return kind
    if len(lines) > 1 and 3 * sum("\0" in line for line in lines) > len(lines) + 2:
        raise InputError(f"The stream is not text: it is packed, binary or UTF-16.\n{_STREAMED}")
    if sum(line.strip() in ("{", "}", "},") for line in lines) > 1:
        raise InputError(
            "The stream is JSON with a record on several lines. Pass it through jq -c."
        )
    if section.separator is None:
        refuse_unread_rows("The stream", lines)
    return kind
