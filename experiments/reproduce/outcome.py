"""Doing one run of a study, and reading it back."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress

from peergrad.experiments.prepare import Experiment
from peergrad.experiments.runner import Run
from peergrad.experiments.scenario import load_scenario
from peergrad.learning.arrays import Array
from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder
from peergrad.monitor.results import RunCurves

REFRESH_S = 0.25


@dataclass(frozen=True)
class Outcome:
    experiment: Experiment
    folder: RunFolder
    summary: dict[str, Any]

    def __getitem__(self, key: str) -> float:
        """A number of the summary by its dotted key; NaN where there is none."""
        group, _, name = key.rpartition(".")
        value = (self.summary[group] if group else self.summary)[name]
        return math.nan if value is None else float(value)

    @property
    def finished(self) -> bool:
        return bool(self.summary["status"] == "finished")

    @property
    def rounds(self) -> int:
        return self.experiment.scenario.rounds

    @cached_property
    def curves(self) -> RunCurves:
        return RunCurves(self.folder)

    def curve(self, learner: str, metric: str) -> tuple[Array, Array]:
        """The rounds, and the mean over the trials at each."""
        mean = self.curves.of(learner, metric)["mean"]
        return mean.index.to_numpy(dtype=np.float64), mean.to_numpy(dtype=np.float64)

    def estimates(self, learner: str) -> Array:
        """The final ones of the first trial."""
        with np.load(self.folder.estimates) as arrays:
            return np.asarray(arrays[learner][0])


def complete(experiment: Experiment, folder: RunFolder) -> Outcome:
    """Run what the folder still lacks of this experiment."""
    begun = folder.scenario.exists()
    if begun and load_scenario(folder.scenario).to_toml() != experiment.scenario.to_toml():
        raise InputError(
            f"{folder.path} was run with other settings.\n"
            "Give --resume the same options as before, or choose another --out."
        )
    summary = folder.read_json(folder.summary)
    if summary is None or summary["status"] == "interrupted":
        with Run(experiment, folder, resume=begun) as run:
            summary = _execute(run)
    return Outcome(experiment, folder, summary)


def _execute(run: Run) -> dict[str, Any]:
    """In a thread, so that Ctrl-C finds the run between two rounds."""
    console = Console()
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    with bar, ThreadPoolExecutor(1) as pool:
        task, summary = bar.add_task("", total=1.0), pool.submit(run.execute)
        try:
            while not wait([summary], REFRESH_S).done:
                bar.update(task, completed=run.helm.progress)
        except BaseException:
            run.helm.interrupted.set()
            raise
    return summary.result()
