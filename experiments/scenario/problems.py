"""Pydantic's findings as a few plain lines, each naming a key."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from peergrad.experiments.wording import listed, nearest, shown, suggestion
from peergrad.learning.errors import InputError

MAX_LINES = 5

M = TypeVar("M", bound=BaseModel)

_WANTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "string_too_short": "some text",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "greater_than": "above {gt:,}",
    "greater_than_equal": "at least {ge:,}",
    "less_than": "below {lt:,}",
    "less_than_equal": "at most {le:,}",
    "too_short": "a list of {min_length:,} or more",
    "too_long": "a list of at most {max_length:,}",
    "string_too_long": "text of length {max_length:,} at most",
    "literal_error": "{expected}",
}


def validated(model: type[M], table: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(table)
    except ValidationError as error:
        by_key: dict[str, list[ErrorDetails]] = {}
        for detail in error.errors():
            by_key.setdefault(_key(detail["loc"], table), []).append(detail)
        lines = [_line(model, key, by_key[key]) for key in list(by_key)[:MAX_LINES]]
        if len(by_key) > MAX_LINES:
            lines.append(f"... and {len(by_key) - MAX_LINES} more.")
        raise InputError("\n".join(lines)) from None


def wrong_value(key: str, details: Sequence[ErrorDetails]) -> str:
    """One line for a value that failed. A union fails once for each of its members."""
    value = details[0]["input"]
    wanted = dict.fromkeys(
        _WANTED[detail["type"]].format(**_bounds(detail)).replace("'", '"')
        for detail in details
        if detail["type"] in _WANTED
    )
    if not wanted:
        return f"{key}: {details[0]['msg']}."
    line = f"{key} must be {listed(wanted)}, not {shown(value)}."
    choices = " ".join(wanted).split('"')[1::2]
    near = nearest(value, choices) if isinstance(value, str) else None
    return f'{line} Did you mean "{near}"?' if near else line


def _bounds(detail: ErrorDetails) -> dict[str, Any]:
    return {
        name: int(bound) if isinstance(bound, float) and bound.is_integer() else bound
        for name, bound in detail.get("ctx", {}).items()
    }


def _key(location: Sequence[int | str], table: Any) -> str:
    """The dotted key, without the steps that pydantic adds for the members of a union."""
    parts = []
    for part in location:
        if not isinstance(table, dict if isinstance(part, str) else list):
            break
        if isinstance(table, dict) and part not in table and not str(part).isidentifier():
            break
        parts.append(str(part))
        table = table.get(part) if isinstance(table, dict) else table[part]
    return ".".join(parts)


def _line(model: type[BaseModel], key: str, details: Sequence[ErrorDetails]) -> str:
    first = details[0]
    if first["type"] == "extra_forbidden":
        return _unknown(model, key)
    if first["type"] == "missing":
        return f"{key} is missing."
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
        if reason.startswith("must "):
            return f"{key} {reason.rstrip('.')}, not {shown(first['input'])}."
        return reason if key in reason else f"{key}: {reason}"
    if key == "faults" and isinstance(first["input"], dict):
        return "faults is a list: start each entry with [[faults]], in double brackets."
    return wrong_value(key, details)


def _unknown(model: type[BaseModel], key: str) -> str:
    place, _, name = key.rpartition(".")
    known = _keys(model)
    table = ".".join("0" if part.isdecimal() else part for part in place.split("."))
    siblings = [last for home, last in known if home == table]
    # A top-level key typed below a [table] line lands in that table.
    elsewhere = [f"{home}.{last}".lstrip(".") for home, last in known if last == name]
    if place and name in elsewhere:
        mend = f"{name} belongs at the top, above the first [table]."
    elif elsewhere:
        mend = f"Did you mean {listed(elsewhere)}?"
    elif near := nearest(name, siblings):
        mend = f"Did you mean {f'{place}.{near}'.lstrip('.')}?"
    else:
        mend = suggestion(name, siblings)
    return f"Unknown key {shown(key)}. {mend}"


def _keys(model: type[BaseModel], table: str = "") -> list[tuple[str, str]]:
    """Every key with the table that holds it."""
    keys = []
    for name, field in model.model_fields.items():
        keys.append((table, name))
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                keys += _keys(inner, name if inner is field.annotation else f"{name}.0")
    return keys
