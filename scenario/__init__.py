"""The scenario: every key of a run, read from TOML and checked. docs/reference.md lists them."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from peergrad.base.errors import InputError
from peergrad.learning.algorithms import traits_of
from peergrad.scenario.algorithm import STEP_KEYS
from peergrad.scenario.faults import FaultEntry, parse_fault
from peergrad.scenario.keys import MAX_DEPTH, Table, flattened, parse_setting, parse_value
from peergrad.scenario.schema import Scenario, changed, scenario_from

__all__ = ["FaultEntry", "Scenario", "load_scenario", "parse_fault", "parse_value", "scenario_from"]

MAX_BYTES = 4 << 20
MAX_QUOTED = 100  # characters of a broken line

# tomllib's time and memory grow with the square of a dotted key's depth.
_DEEP_KEY = re.compile(
    r"""(?:^|[{,])[ \t\[]{0,99}+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}""",
    re.MULTILINE,
)
_TOML_HINTS = {
    "Invalid value": "Text goes in straight quotes; true and false are in lower case; 0.5, not .5.",
    "Unescaped '\\'": "Write a path with / or in 'single quotes'.",
    "Invalid hex value": "Write a path with / or in 'single quotes'.",
    "Cannot declare": "A [table] appears once. Each fault starts with [[faults]].",
    "Cannot overwrite": "A key appears once in its table.",
    "Expected newline": 'Use a decimal point, and put times in quotes, as in "5s".',
    "Expected '='": "A scenario is TOML: each line is key = value, a [table] or a # comment.",
}


def load_scenario(
    path: Path | None = None,
    settings: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Scenario:
    """Read `path`, then apply the `KEY=VALUE` settings, then the overrides (dotted keys).

    With neither a file nor a `data.source`, they apply to the diffusion paper's setting.
    """
    changes = settings_changes(settings, overrides or {})
    if path is None:
        base = {} if changes.get("data.source") else _paper_setting(changes)
        return changed(base, Path.cwd(), changes)
    path = Path(path)
    table = read_table(path)
    try:
        return changed(table, path.parent, changes)
    except InputError as error:
        raise InputError(f"{path}{' with its settings' * bool(changes)}: {error}") from None


def settings_changes(settings: Sequence[str], overrides: Mapping[str, Any]) -> Table:
    return flattened(dict(parse_setting(each, Scenario) for each in settings)) | flattened(
        overrides
    )


def _paper_setting(changes: Table) -> Table:
    """Its graph and data are the defaults. Its step gives way to another choice of step."""
    step = changes.get("algorithm.step")
    tuned = any(f"algorithm.{key}" in changes for key in STEP_KEYS)
    if step is None and (tuned or traits_of(changes.get("algorithm.name")).default_step == "auto"):
        step = "inverse"
    algorithm = {"step": "inverse", "mu": 0.9} if step == "inverse" else {}
    return {"model": {"loss": "logistic", "rho": 5.0}, "algorithm": algorithm}


def read_table(path: Path) -> Table:
    """The file's tables, with no key checked yet."""
    text = _text(path)
    too_deep = InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(_syntax_error(path, text, str(error))) from None
    if not table:
        raise InputError(f"{path} is empty. `peergrad init` writes a scenario to start from.")
    return table


def _text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise InputError(
            f"{path} is a folder. Name a scenario, such as {path / 'scenario.toml'}."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. `peergrad init` writes a scenario."
        ) from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.{_data_hint(path)}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is over a scenario's limit of 4 MB.{_data_hint(path)}")
    return text


def _syntax_error(path: Path, text: str, reason: str) -> str:
    lines = [f"{path} is not valid TOML: {reason[: 2 * MAX_QUOTED]}"]
    if place := re.search(r"at line (\d+), column \d+\)$", reason):
        lines.append("    " + text.split("\n")[int(place[1]) - 1].strip()[:MAX_QUOTED])
    hints = [hint for start, hint in _TOML_HINTS.items() if reason.startswith(start)]
    return "\n".join(lines + hints) + _data_hint(path)


def _data_hint(path: Path) -> str:
    return "" if path.suffix.lower() == ".toml" else "\nIf it holds data, pass it with --data."
