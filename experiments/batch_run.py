"""A run on the batch engine: its trials in blocks, each run and scored on one core."""

import math
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from threadpoolctl import threadpool_limits

from peergrad.base.errors import RunError
from peergrad.base.files import scratch_folder
from peergrad.base.machine import free_memory
from peergrad.experiments.carrying_on import block_path, saved_blocks
from peergrad.experiments.engines import Engines
from peergrad.experiments.engines.batch import WANTED_BYTES, trial_bytes, trials_side_by_side
from peergrad.experiments.engines.blocks import Block, run_block
from peergrad.experiments.pool import CAN_FORK, Died, Pool
from peergrad.results.folder import RunFolder
from peergrad.results.scoring import Score, Scorer
from peergrad.results.trial import EventLog, Trial

WORTH_A_FORK = 2_000_000  # numbers, in all the updates that a further core would take over
_NUMBERS_PER_UPDATE = 32  # what an update costs beside its weights

_Task = tuple[range, int]  # a block's trials, and the round that they go on from
_Apart = tuple[list[Score], dict[str, str]]  # with the lines to append, by the name of their file


@dataclass
class BatchRun:
    run: Engines
    cores: int

    def scores(self) -> Generator[list[Score], None, None]:
        """Block by block. One ends with its first trial that is not whole."""
        run = self.run
        first, folder = run.make_trial(run.numbers[0]), run.events.folder
        cores = self._cores(first)
        blocks = list(self._blocks(first, cores))
        folder.add_metrics([])  # the header
        _ = run.scorer.objective  # solved once, for all cores
        pool = Pool(partial(self._score_apart, cores), cores - 1, run.handle.interrupted)
        with threadpool_limits(1 if cores > 1 else None), pool:
            for start in range(0, len(blocks), cores):
                own, *others = blocks[start : start + cores]
                pool.submit(others)
                yield self._score(run, own, cores)
                results = dict(pool.results())
                for task in others:
                    yield self._take(task, results[task], cores)

    def _score_apart(self, cores: int, task: _Task, stop: threading.Event) -> _Apart | None:
        """In a fork, with a folder of its own: the run's files must not depend on who is faster."""
        run = self.run
        run.handle.interrupted = stop
        with scratch_folder() as path, suppress(Exception):
            folder = RunFolder(path)
            folder.metrics.touch()  # so that it gets no header
            scorer = Scorer(run.make_trial(run.numbers[0]), folder)
            scorer.objective = run.scorer.objective
            events = EventLog(folder, run.events.command_started_at)
            scores = self._score(replace(run, scorer=scorer, events=events), task, cores)
            return scores, {file.name: file.read_text("utf-8") for file in path.iterdir()}
        return None

    def _take(self, task: _Task, result: _Apart | Died | None, cores: int) -> list[Score]:
        """A task that raised is done again here, so that its error comes with its traceback."""
        if isinstance(result, Died):
            raise RunError(
                "A process of the batch engine died, perhaps for lack of memory.\n"
                "Go on with --resume. `taskset` gives it fewer cores, and so fewer processes."
            )
        if result is None:
            return self._score(self.run, task, cores)
        (scores, lines), folder = result, self.run.events.folder
        for name, text in lines.items():
            folder.append(folder.path / name, text)
        return scores

    def _cores(self, first: Trial) -> int:
        """PyTorch has threads of its own, and hangs in a fork once it has used them."""
        config, trials = first.config, len(self.run.numbers)
        if not CAN_FORK or "torch" in sys.modules:
            return 1
        updates = trials * config.rounds * first.network.nodes
        work = updates * (config.model.size + _NUMBERS_PER_UPDATE)
        room = free_memory() / (3 * max(trial_bytes(first), WANTED_BYTES))
        return max(1, int(min(self.cores, trials, work / WORTH_A_FORK, room)))

    def _blocks(self, first: Trial, cores: int) -> Iterator[_Task]:
        """The cores get equal shares."""
        numbers = self.run.numbers
        saved = saved_blocks(self.run.events.folder, first.config.rounds)
        turns = math.ceil(len(numbers) / (cores * trials_side_by_side(first)))
        length, start = math.ceil(len(numbers) / (cores * turns)), numbers[0]
        while start <= numbers[-1]:
            stop = min(start + length, numbers[-1] + 1, *(n for n in saved if n > start))
            stop, round_ = saved.get(start, (stop, 0))
            yield range(start, stop), round_
            start = stop

    def _score(self, run: Engines, task: _Task, cores: int) -> list[Score]:
        (numbers, reached), scores = task, list[Score]()
        # Trials share one σ, so each graph that has its own runs apart.
        for _, alike in groupby(map(run.make_trial, numbers), lambda t: t.laplacian_radius):
            block = Block(trials := list(alike), run.scorer.objective, run.events)
            if reached:
                block.saved = self._path(trials, reached), self.run.events.folder
            if run.keeps_state:
                block.save_as = self._path(trials, trials[0].config.rounds)
            results = run_block(block, run.handle.interrupted, partial(self._show, trials, cores))
            for trial, result in zip(trials, results, strict=False):
                scores.append(run.scorer.score(trial, result))
                if not scores[-1].whole:
                    return scores
        return scores

    def _path(self, trials: list[Trial], round_: int) -> Path:
        return block_path(self.run.events.folder, trials[0].number, trials[-1].number, round_)

    def _show(self, trials: list[Trial], cores: int, fraction: float) -> None:
        """The other cores are taken to be as far."""
        numbers = self.run.numbers
        done = trials[0].number - numbers[0] + cores * len(trials) * fraction
        self.run.handle.progress = min(max(done / len(numbers), self.run.handle.progress), 1.0)
