"""Running a cell, in whichever process it was sent to."""

import math
import shutil
import threading
import tomllib
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from peergrad.base.errors import PeergradError
from peergrad.data.dataset import Dataset
from peergrad.data.loading import load_data
from peergrad.experiments.runner import Run
from peergrad.experiments.sweep import side_by_side
from peergrad.results.folder import RunFolder
from peergrad.scenario import scenario_from
from peergrad.scenario.learning import task_of
from peergrad.scenario.prepare import Experiment, prepare

_POLL_S = 0.1


class Preparer:
    """Keeps the last data set, which neighbouring cells mostly share."""

    def __init__(self) -> None:
        self._kept: tuple[object, Dataset] | None = None

    def prepare(self, toml: str) -> Experiment:
        scenario = scenario_from(tomllib.loads(toml))
        wanted = (scenario.data, task_of(scenario), scenario.seed)
        if not (self._kept and self._kept[0] == wanted):
            self._kept = None  # never two in memory
            self._kept = wanted, load_data(*wanted)
        return prepare(scenario, self._kept[1])


def run_cell(toml: str, path: Path, preparer: Preparer, unwanted: Callable[[], bool]) -> str | None:
    """Make a run folder at `path`. Gives the error, if there was one before the summary."""
    return run_cells([toml], [path], preparer, unwanted)[0]


def run_cells(
    tomls: Sequence[str], paths: Sequence[Path], preparer: Preparer, unwanted: Callable[[], bool]
) -> list[str | None]:
    """The errors of the first cell, and of those after it that could run beside it."""
    over, runs = threading.Event(), list[Run]()

    def stop_if_unwanted(run: Run) -> None:
        while not over.wait(_POLL_S):
            if unwanted():
                run.handle.interrupted.set()

    try:
        with ExitStack() as held:
            runs = [
                held.enter_context(Run(experiment, RunFolder(path), cores=1))
                for experiment, path in zip(_together(tomls, preparer), paths, strict=False)
            ]
            threading.Thread(target=stop_if_unwanted, args=(runs[0],), daemon=True).start()
            if runs[1:]:
                side_by_side.run(runs)
            else:
                runs[0].execute()
    except Exception as error:  # a user's own loss or algorithm may raise anything
        if runs[1:]:  # only alone does it show whose error that is
            shutil.rmtree(paths[0], ignore_errors=True)
            return run_cells(tomls[:1], paths, preparer, unwanted)
        if isinstance(error, PeergradError):
            return [str(error)]
        place = traceback.extract_tb(error.__traceback__)[-1]
        return [f"{error!r} in {Path(place.filename).name}, line {place.lineno}"]
    finally:
        over.set()
    return [None] * len(runs)


def _together(tomls: Sequence[str], preparer: Preparer) -> list[Experiment]:
    experiments = [first := preparer.prepare(tomls[0])]
    turns = math.ceil(len(tomls) / side_by_side.width(first)) if tomls[1:] else 1
    with suppress(PeergradError):  # it is raised again in that cell's own turn
        for toml in tomls[1 : math.ceil(len(tomls) / turns)]:
            if not side_by_side.alike(first, other := preparer.prepare(toml)):
                break
            experiments.append(other)
    return experiments
