"""A sweep's folder: sweep.json says what it runs, and each cell is a run folder in cells/.

The cells' own files are the only record of what is done. results.csv is made from them.
"""

import csv
import io
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from peergrad.base import text
from peergrad.base.errors import InputError
from peergrad.base.files import lock, unlock, writing
from peergrad.results.folder import FORMAT, RunFolder
from peergrad.views.values import ERROR, Judge, Row, is_number, scalars, typed

MET = "met"
_FAILURE = "failure.json"
_LAST_COLUMNS = ("expect", "folder")


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]  # of the varied keys
    scenario: str  # TOML

    @cached_property
    def table(self) -> dict[str, Any]:
        return tomllib.loads(self.scenario)

    @property
    def is_live(self) -> bool:
        return bool(self.table.get("engine", "live") == "live")


@dataclass(frozen=True)
class Plan:
    version: str  # of peergrad
    cells: list[Cell]
    inputs: dict[str, str]  # the SHA-256 of each file that the cells read

    @property
    def keys(self) -> list[str]:
        return list(self.cells[0].values)


class PlannedFolder:
    """One whose plan, a JSON file, says what runs in it."""

    def __init__(self, path: Path, kind: str, plan: str) -> None:
        self.path, self.files, self.plan, self._kind = path, RunFolder(path), path / plan, kind

    def exists(self) -> bool:
        return self.plan.is_file()

    def locked(self) -> AbstractContextManager[None]:
        return self.files.locked()

    def _refuse(self, *paths: Path) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        for path in filter(Path.exists, (self.files.events, *paths)):
            text = f"{path} is there already, from no {self._kind}. Choose another --out."
            raise InputError(text)

    @contextmanager
    def _stored_plan(self) -> Iterator[Any]:
        if not self.exists():
            kind, name = self._kind, self.plan.name
            raise InputError(f"{self.path} is not a {kind}'s folder: it has no {name}.")
        try:
            yield self.files.read_json(self.plan)
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.plan} is damaged: {error!r}.") from None


class SweepFolder(PlannedFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "sweep", "sweep.json")
        self.cells = path / "cells"
        self.results = path / "results.csv"
        self.figure = path / "results"  # .png and .pdf

    def check_free(self) -> None:
        self._refuse(self.cells, self.results, *map(self.figure.with_suffix, (".png", ".pdf")))

    def write_plan(self, plan: Plan) -> None:
        if not self.exists():
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
            self.files.write_json(self.plan, {"format": FORMAT} | asdict(plan))

    def read_plan(self) -> Plan:
        with self._stored_plan() as content:
            cells = [Cell(cell["values"], cell["scenario"]) for cell in content["cells"]]
            return Plan(content["version"], cells, content["inputs"])

    def cell(self, number: int) -> RunFolder:
        return RunFolder(self.cells / f"{number:04}")

    @classmethod
    def values_of_cell(cls, path: Path) -> dict[str, Any]:
        """Of the varied keys. There are none if this run folder is no sweep's cell."""
        sweep = cls(path.parent.parent)
        if not (path.name.isdecimal() and path.parent == sweep.cells and sweep.exists()):
            return {}
        return next((cell.values for cell in sweep.read_plan().cells[int(path.name) :]), {})

    def cleared_cell(self, number: int) -> Path:
        """Remove what an unfinished or failed attempt left, and give the place."""
        path = self.cell(number).path
        with writing(path):
            self.cells.mkdir(exist_ok=True)
            if path.exists():
                unlock(path, lock(path, wait=True))  # a killed sweep's worker may be ending
                shutil.rmtree(path)
        return path

    def write_failure(self, number: int, reason: str) -> None:
        failure = {"format": FORMAT, "status": "failed", "reason": reason}
        self.files.write_json(self.cell(number).path / _FAILURE, failure)

    def row(self, plan: Plan, number: int, judge: Judge | None) -> Row | None:
        """The cell's row of results.csv, or None if it has not come to an end."""
        cell, folder = plan.cells[number], self.cell(number)
        summary = folder.read_json(folder.path / _FAILURE) or folder.read_json(folder.summary)
        if not summary or summary["status"] == "interrupted":
            return None
        row = cell.values | scalars(summary) | cell.values  # first, and as they were given
        if judge and summary["status"] == "finished" and (expect := cell.table.get("expect")):
            missed = [f"{key} {bound}" for key, bound, _, met in judge(expect, summary) if not met]
            row["expect"] = f"missed: {'; '.join(missed)}" if missed else MET
        return row | {"folder": str(folder.path.relative_to(self.path))}

    def rows(self, plan: Plan, judge: Judge | None) -> dict[int, Row]:
        rows = ((number, self.row(plan, number, judge)) for number in range(len(plan.cells)))
        return {number: row for number, row in rows if row}

    def write_results(self, plan: Plan, rows: Mapping[int, Row]) -> None:
        ordered = [rows[number] for number in sorted(rows)]
        self.files.write_text(self.results, csv_text(plan.keys, ordered), durable=False)


def csv_text(first: Sequence[str], rows: Sequence[Row]) -> str:
    """These columns, and then all the others."""
    fullest_first = sorted(rows, key=len, reverse=True)
    found = dict.fromkeys(key for row in (first, *fullest_first) for key in row)
    columns = sorted(found, key=lambda key: (key in _LAST_COLUMNS, key.startswith(ERROR)))
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(map(text.cell, columns))
    writer.writerows([_csv_cell(row.get(key)) for key in columns] for row in rows)
    return content.getvalue()


def _csv_cell(value: Any) -> object:
    return value if value is None or is_number(value) else text.cell(typed(value))
