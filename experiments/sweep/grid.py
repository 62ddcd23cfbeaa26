"""`--vary` options into the cells of a grid."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

from peergrad.experiments.scenario import parse_value
from peergrad.experiments.wording import shown
from peergrad.learning.errors import InputError

MAX_CELLS = 10_000

Changes = dict[str, Any]  # by dotted key

# A quote opens a string only at the start of a value, so that o'hare.csv stays a bare word.
_TOKEN = re.compile(r"""(?<![^,=\[({\s])(?:"(?:[^"\\]|\\.)*"|'[^']*')|[,\[\](){}]""")
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})")
_DEPTHS = dict.fromkeys("[({", 1) | dict.fromkeys("])}", -1)


def grid(options: Sequence[str]) -> list[Changes]:
    """Every combination of the options' steps. The last option changes fastest."""
    if not options:
        raise InputError("Say what to vary, as in --vary graph.nodes=4,8,16 --vary seed=1..5.")
    axes = [_axis(option) for option in options]
    for key, count in Counter(key for axis in axes for key in axis[0]).items():
        if count > 1:
            raise InputError(f"{key} is varied twice. Give all its values in one --vary.")
    _check_size(math.prod(map(len, axes)))
    return [
        {key: value for step in steps for key, value in step.items()} for steps in product(*axes)
    ]


def _axis(option: str) -> list[Changes]:
    """KEY=A,B,C; or for keys that vary together, KEY,KEY=[A,B],[C,D]."""
    names, _, text = option.partition("=")
    keys, pieces = [key.strip() for key in names.split(",")], _split(text)
    if not (all(keys) and pieces):
        raise InputError(f"--vary takes KEY=A,B,C, as in graph.nodes=4,8,16, not {shown(option)}.")
    if len(set(keys)) < len(keys):
        raise InputError(f"--vary {names} names a key twice.")
    steps: list[Changes] = []
    for piece in pieces:
        steps += [dict(zip(keys, values, strict=True)) for values in _steps(keys, piece)]
        _check_size(len(steps))
    for step, count in Counter(repr([*step.values()])[1:-1] for step in steps).items():
        if count > 1:
            raise InputError(f"--vary {names} has {step} twice. To repeat a cell, vary seed.")
    return steps


def _steps(keys: list[str], piece: str) -> list[list[Any]]:
    if ends := _RANGE.fullmatch(piece):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        if not numbers:
            raise InputError(f"The range {piece} is empty. Write it as {ends[2]}..{ends[1]}.")
        _check_size(len(numbers))
        return [[number] * len(keys) for number in numbers]
    if len(keys) == 1 or piece[0] + piece[-1] not in ("[]", "()"):
        return [[parse_value(piece)] * len(keys)]
    values = [parse_value(part) for part in _split(piece[1:-1])]
    if len(values) != len(keys):
        raise InputError(
            f"--vary {','.join(keys)} needs {len(keys)} values in each bracket, "
            f"but {shown(piece)} has {len(values)}."
        )
    return [values]


def _split(text: str) -> list[str]:
    """At the commas that lie outside quotes and brackets."""
    pieces, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTHS.get(token[0], 0)
        if token[0] == "," and depth == 0:
            pieces.append(text[start : token.start()])
            start = token.end()
    if depth:
        raise InputError(f"--vary: the brackets of {shown(text)} do not match.")
    return [piece.strip() for piece in (*pieces, text[start:]) if piece.strip()]


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"This sweep has at least {cells:,} cells, over the limit of {MAX_CELLS:,}.\n"
            "Split it, or repeat each cell with --set trials=N in place of many seeds."
        )
