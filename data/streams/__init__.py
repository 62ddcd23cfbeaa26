"""Lines as they arrive, split by the same code as those of a file. A bad one spoils no other."""

from collections.abc import Sequence

from peergrad.base.errors import InputError
from peergrad.data.reading.dialect import sample
from peergrad.data.reading.formats.arff import looks_like_arff
from peergrad.data.reading.formats.json_lines import looks_like_json
from peergrad.data.reading.formats.libsvm import looks_like_libsvm
from peergrad.data.reading.formats.unread import refuse_unread_rows
from peergrad.data.section import DataSection
from peergrad.data.streams.arff import ArffParser
from peergrad.data.streams.base import Names, Parser
from peergrad.data.streams.libsvm import LibsvmParser
from peergrad.data.streams.objects import ObjectParser
from peergrad.data.streams.table import TableParser

__all__ = ["Names", "Parser", "parser_for"]

_STREAMED = "Send a table, JSON Lines, ARFF or LIBSVM, as plain text with one row a line."


def parser_for(section: DataSection, first_lines: Sequence[str], names: Names) -> Parser:
    lines = sample(first_lines)
    match section.format or _format_of(section, lines[section.skip or 0 :]):
        case "jsonl":
            starts = [line.lstrip(" \t\x1e")[:1] for line in lines]
            if starts.count("[") > starts.count("{"):
                return TableParser(section, lines, names, arrays=True)
            return ObjectParser(section, lines, names)
        case "arff":
            return ArffParser(section, first_lines, names)
        case "libsvm":
            return LibsvmParser(lines[: section.skip or 0])
        case "table":
            return TableParser(section, lines, names)
        case other:
            raise InputError(f'data.format = "{other}" is for whole files.\n{_STREAMED}')


def _format_of(section: DataSection, lines: Sequence[str]) -> str:
    if looks_like_json(lines):
        return "jsonl"
    if looks_like_arff(lines):
        return "arff"
    if len(lines) > 1 and 3 * sum("\0" in line for line in lines) > len(lines) + 2:
        raise InputError(f"The stream is not text: it is packed, binary or UTF-16.\n{_STREAMED}")
    if sum(line.strip() in ("{", "}", "},") for line in lines) > 1:
        raise InputError(
            "The stream is JSON with a record on several lines. Pass it through jq -c."
        )
    if section.separator is None:
        refuse_unread_rows("The stream", lines)
    return "libsvm" if looks_like_libsvm(lines) else "table"
