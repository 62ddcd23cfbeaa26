"""One JSON document: an array of records, a frame as pandas writes it, or LEAF's federated data."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from peergrad.base.errors import InputError
from peergrad.data import limits
from peergrad.data.reading import files
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.formats.json_lines import RECORDS, TOO_DEEP, json_rows
from peergrad.data.reading.rows import LABEL, Rows, listed, quoted

USER = "user"
# A comment or a code fence above it is no JSON, but the message should say so.
_START = re.compile(r'\s*+((//|```).*+\s++)*+(\{\s*["}]|\[\s*[\[{\]]|\[[-+.,\deE\s]{1000})')
_SPACE = re.compile(r"\s*")


class JsonDocument(DataFormat):
    name = "json"
    rank = 1.5

    def recognises(self, file: DataFile) -> bool:
        return _START.match(file.head_text) is not None

    def read(self, file: DataFile) -> Rows:
        documents = _documents(file)
        top: Any = documents[0] if len(documents) == 1 else documents
        federated = isinstance(top, dict) and isinstance(top.get("user_data"), dict)
        found = _samples_of_users(file.origin, top) if federated else _records(file.origin, top)
        rows = json_rows(file.origin, enumerate(found, 1), file.bad_rows, file.hints, "record")
        if federated:
            return replace(rows, owner=USER, label=LABEL if LABEL in rows.columns else None)
        return rows


def _documents(file: DataFile) -> list[Any]:
    """Several, if they follow each other, as jq prints them."""
    content = files.read_bytes(file.path, limits.MAX_DOCUMENT_BYTES)
    text, documents, at = files.decoded(file.path, content, file.hints.charset), [], 0
    del content
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            document, at = RECORDS.raw_decode(text, space.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.origin}, line {error.lineno}, character {error.colno}: this is not JSON: "
            f"{error.msg.lower()}.\nFix it there. If the file is cut short, get it again."
        ) from None
    except RecursionError:
        raise InputError(f"{file.origin} can't be read: {TOO_DEEP}.") from None
    return documents


def _records(origin: str, top: Any) -> list[Any]:
    if not isinstance(top, dict):
        return top if isinstance(top, list) else [top]
    if isinstance(names := top.get("columns"), list) and isinstance(top.get("data"), list):
        return [names, *top["data"]]
    values = list(top.values())
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in top):  # by row number
            return values
        if all(key.isdecimal() for value in values for key in value):  # by column, then by row
            numbers = dict.fromkeys(key for value in values for key in value)
            limits.check_shape(origin, len(numbers), len(top))
            return [{name: top[name].get(row) for name in top} for row in numbers]
    lists = {key: value for key, value in top.items() if isinstance(value, list) and value}
    if len(lists) == len(top) > 1 and len(set(map(len, values))) == 1:
        return [dict(zip(top, row, strict=True)) for row in zip(*values, strict=True)]
    nested = [key for key, value in lists.items() if isinstance(value[0], dict | list)]
    if len(nested) > 1:
        raise InputError(
            f"{origin} holds the arrays {listed(nested)}: which are the rows?\n"
            "Save one array of records."
        )
    return lists[nested[0]] if nested else [top]


def _samples_of_users(origin: str, top: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for user, own in top["user_data"].items():
        x, y = (own.get("x"), own.get("y")) if isinstance(own, dict) else (None, None)
        if not isinstance(x, list) or not isinstance(y, list) or len(x) != len(y):
            raise InputError(
                f"{origin} is in LEAF's layout, but user {quoted(user)} lacks arrays x and y "
                "of one length."
            )
        if len({len(sample) if isinstance(sample, list) else 0 for sample in x}) > 1:
            raise InputError(f"{origin}: the samples of user {quoted(user)} differ in length.")
        if any(isinstance(label, dict | list) for label in y):
            raise InputError(f"{origin}: user {quoted(user)} has several labels for one sample.")
        for sample, label in zip(x, y, strict=True):
            yield {USER: user, "x": sample, LABEL: label}
