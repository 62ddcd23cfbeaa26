"""The scenario's [expect] table: thresholds on the keys of summary.json."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from peergrad.base.errors import InputError
from peergrad.base.text import listed, nearest, shown
from peergrad.results.summary import TYPES, ByNode, Number, Status
from peergrad.scenario.keys import get_key

NUMBER_KEYS = [key for key, kind in TYPES.items() if kind in (Number, ByNode, int, int | None)]
NUMBER_KEYS.append(COUNTED := "own.hurt")  # a list of names, which is held to its length
#: Each with the words that it can be; none listed means any.
WORD_KEYS: dict[str, tuple[str, ...]] = {
    "status": get_args(Status),
    "regret.estimated": ("true", "false"),
    "version": (),
    "fingerprint": (),
}
KEYS = (*NUMBER_KEYS, *WORD_KEYS)

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"({'|'.join(_COMPARISONS)})\s*([^\s<>=]+)")


class Outcome(NamedTuple):
    key: str
    threshold: str
    value: Any  # None if the summary has none
    met: bool


def thresholds(table: Mapping[str, Any]) -> dict[str, str]:
    """The table's lines under their dotted keys, each one checked."""
    lines: dict[str, str] = {}
    for name, entry in table.items():
        inner = entry.items() if isinstance(entry, Mapping) and entry else [("", entry)]
        for part, threshold in inner:
            key = f"{name}.{part}" if part else str(name)
            if key in lines:
                raise InputError(f'expect.{key} is given twice. Join the two, as in "> 8, < 10".')
            _conditions(key, threshold)
            lines[key] = threshold
    return lines


def check(expect: Mapping[str, str], summary: Mapping[str, Any]) -> list[Outcome]:
    """Hold a summary to each line. A list passes if all its values do; null never passes."""
    outcomes = []
    for key, threshold in expect.items():
        value = get_key(summary, key)
        if key == COUNTED and value is not None:
            value = len(value)
        values = value if isinstance(value, list) and value else [value]
        met = all(
            _meets(each, sign, bound)
            for sign, bound in _conditions(key, threshold)
            for each in values
        )
        outcomes.append(Outcome(key, threshold, value, met))
    return outcomes


def _meets(value: Any, sign: str, bound: float | str) -> bool:
    if isinstance(bound, str):
        return value is not None and _COMPARISONS[sign](str(value).lower(), bound)
    is_number = isinstance(value, int | float) and not math.isnan(value)
    return is_number and bool(_COMPARISONS[sign](value, bound))


def _conditions(key: str, threshold: object) -> list[tuple[str, float | str]]:
    if key not in KEYS:
        within = [k for k in KEYS if key in k.split(".") and k.count(".") < 2]
        within = [k for k in within if not k.startswith("scores.")] or within
        near = listed(within) if within else nearest(key, KEYS)
        fix = f"Did you mean {near}?" if near else "Use one such as gap_db or test.accuracy."
        raise InputError(f"expect: {shown(key)} is not a key of summary.json. {fix}")
    parts = threshold.split(",") if isinstance(threshold, str) else [""]
    try:
        return [_condition(key, part) for part in parts]
    except ValueError:
        raise InputError(f"expect.{key} must be {_form(key)}, not {shown(threshold)}.") from None


def _condition(key: str, text: str) -> tuple[str, float | str]:
    if not (match := _CONDITION.fullmatch(text.strip())):
        raise ValueError(text)
    sign, bound = match.groups()
    if key in WORD_KEYS:
        word = bound.strip("'\"").lower()
        if sign in ("==", "!=") and word in (WORD_KEYS[key] or [word]):
            return sign, word
    elif math.isfinite(number := float(bound)):
        return sign, number
    raise ValueError(text)


def _form(key: str) -> str:
    if key not in WORD_KEYS:
        return 'a comparison in quotes, such as "< 0.5" or ">= 8, <= 10"'
    return f"== or != and then {listed(WORD_KEYS[key] or ['a word'])}, all in quotes"
