"""One scenario over a grid of values. Every cell is checked before the first one starts."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.text import shown
from peergrad.base.version import VERSION
from peergrad.experiments.sweep.cell import Preparer
from peergrad.results.summary import flat
from peergrad.scenario import Scenario, load_scenario
from peergrad.scenario.digests import file_digest
from peergrad.scenario.keys import split_values, value_for
from peergrad.views.sweeps import Cell, Plan
from peergrad.views.values import settings_text

MAX_CELLS = 10_000

Changes = dict[str, Any]  # by dotted key

_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})")


def grid(options: Sequence[str]) -> list[Changes]:
    """Every combination of the options' steps. The last option changes fastest."""
    if not options:
        raise InputError("Say what to vary, as in --vary graph.nodes=4,8,16 --vary seed=1..5.")
    return _product([_axis(*_parsed(option)) for option in options])


def grid_of(lists: Mapping[str, Any]) -> list[Changes]:
    """As `grid`, from each key's values. Keys that vary together are "KEY,KEY", with pairs."""
    return _product([_axis(names, given) for names, given in lists.items()])


def _product(axes: Sequence[list[Changes]]) -> list[Changes]:
    for key, count in Counter(key for axis in axes for key in axis[0]).items():
        if count > 1:
            raise InputError(f"{key} is varied twice. Give all its values in one place.")
    check_size(math.prod(map(len, axes)))
    return [
        {key: value for step in steps for key, value in step.items()} for steps in product(*axes)
    ]


def _axis(names: str, given: Any) -> list[Changes]:
    keys = [key.strip() for key in names.split(",")]
    if len(set(keys)) < len(keys):
        raise InputError(f"{names} names a key twice.")
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    if not (values := list(islice(given, MAX_CELLS + 1)) if several else []):
        raise InputError(f"{names} needs a list of values to try, not {shown(given)}.")
    steps = [value if keys[1:] else [value] for value in values]
    if any(not isinstance(step, list | tuple) or len(step) != len(keys) for step in steps):
        raise InputError(f"{names} needs a list of {len(keys)} values in each place.")
    steps = [[v.item() if isinstance(v, np.generic) else v for v in step] for step in steps]
    for text, count in Counter(repr(step)[1:-1] for step in steps).items():
        if count > 1:
            raise InputError(f"{names} has {text} twice. To repeat a cell, vary seed or trials.")
    return [dict(zip(keys, step, strict=True)) for step in steps]


def _parsed(option: str) -> tuple[str, Iterator[Any]]:
    """KEY=A,B,C; or for keys that vary together, KEY,KEY=[A,B],[C,D]."""
    names, _, text = option.partition("=")
    keys, pieces = [key.strip() for key in names.split(",")], split_values(text)
    if not (all(keys) and pieces):
        raise InputError(f"--vary takes KEY=A,B,C, as in graph.nodes=4,8,16, not {shown(option)}.")
    steps = (step for piece in pieces for step in _steps(keys, piece))
    return names, (step if keys[1:] else step[0] for step in steps)


def _steps(keys: list[str], piece: str) -> list[list[Any]]:
    if ends := _RANGE.fullmatch(piece):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        if not numbers:
            raise InputError(f"The range {piece} is empty. Write it as {ends[2]}..{ends[1]}.")
        check_size(len(numbers))
        return [[value_for(Scenario, key, str(number)) for key in keys] for number in numbers]
    if len(keys) == 1 or piece[0] + piece[-1] not in ("[]", "()"):
        return [[value_for(Scenario, key, piece) for key in keys]]
    if len(values := split_values(piece[1:-1])) != len(keys):
        raise InputError(
            f"--vary {','.join(keys)} needs {len(keys)} values in each bracket, "
            f"but {shown(piece)} has {len(values)}."
        )
    return [[value_for(Scenario, key, text) for key, text in zip(keys, values, strict=True)]]


def check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"This sweep has at least {cells:,} cells, over the limit of {MAX_CELLS:,}.\n"
            "Split it, or repeat each cell with --set trials=N in place of many seeds."
        )


def make_plan(
    path: Path | None,
    settings: Sequence[str],
    overrides: Mapping[str, Any],
    vary: Sequence[str],
) -> Plan:
    return plan_of(lambda own: load_scenario(path, settings, {**overrides, **own}), grid(vary))


def plan_of(load: Callable[[Changes], Scenario], points: Sequence[Changes]) -> Plan:
    cells = []
    for changes in points:
        with naming(changes):
            scenario = load(changes)
        cells.append(Cell(changes, scenario.to_toml()))
    return current_plan(cells)


def current_plan(cells: list[Cell]) -> Plan:
    """These cells, with this release and with their input files as they are now."""
    paths = sorted({path for cell in cells for path in _paths(cell)})
    # Unlike Path.is_file, this never raises. Checking the cell says what is wrong with the path.
    inputs = {str(path): file_digest(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113
    return Plan(VERSION, cells, inputs)


def check_cells(cells: Sequence[Cell]) -> list[str]:
    """Refuse what `run` would refuse, and give the warnings. One seed stands for all."""
    distinct = {repr(cell.values | {"seed": None}): cell for cell in cells}
    preparer, warnings = Preparer(), dict[str, None]()
    # In the order of their data, so that each file is read once.
    for cell in sorted(distinct.values(), key=lambda cell: repr(cell.table.get("data"))):
        with naming(cell.values):
            experiment = preparer.prepare(cell.scenario)
            _ = experiment.trial(0).regret_plan  # refuses one that is too large
        warnings |= dict.fromkeys(str(note) for note in experiment.notes if note.is_warning)
    return list(warnings)


def difference(old: Plan, new: Plan) -> str | None:
    """Why the cells of one cannot stand beside those of the other."""
    if old.keys != new.keys:
        return f"it varies {', '.join(old.keys)}"
    for key in old.keys:
        before, now = ([cell.values[key] for cell in plan.cells] for plan in (old, new))
        if {*map(repr, before)} != {*map(repr, now)}:
            return f"it has other values of {key}"
    if [cell.values for cell in old.cells] != [cell.values for cell in new.cells]:
        return "it has the values in another order"
    for one, other in zip(old.cells, new.cells, strict=True):
        was, wanted = flat(one.table), flat(other.table)
        for key in was | wanted:
            if was.get(key) != wanted.get(key) and key != "format":
                return f"it has {settings_text({key: was.get(key, 'the default')})}"
    for path, digest in old.inputs.items():
        if new.inputs.get(path) != digest:
            return f"{path} has changed since it began"
    return None


def _paths(cell: Cell) -> Iterator[Path]:
    """What may be a file: a checked scenario's paths are absolute, and no other value is."""
    for value in flat(cell.table).values():
        if isinstance(value, str) and value.startswith("/"):
            yield Path(value)
            if module := value.rpartition(":")[0]:
                yield Path(f"{module.removesuffix('.py')}.py")


@contextmanager
def naming(changes: Changes) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cell = f"This is the cell {settings_text(changes)}. " if changes else ""
        raise InputError(f"{error}\n{cell}Nothing has run.") from None
