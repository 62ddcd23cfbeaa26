"""A run on the batch engine: its trials in blocks, each run and scored on one core."""

import math
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from threadpoolctl import threadpool_limits

from peergrad.base.machine import free_memory
from peergrad.experiments.carrying_on import block_path, saved_blocks
from peergrad.experiments.engines import Engines
from peergrad.experiments.engines.batch import WANTED_BYTES, trial_bytes, trials_side_by_side
from peergrad.experiments.engines.blocks import Block, run_blocks
from peergrad.experiments.forks import CAN_FORK, in_turn
from peergrad.results.scoring import Score
from peergrad.results.trial import Trial

WORTH_A_FORK = 2_000_000  # numbers, in all the updates that a further core would take over
_NUMBERS_PER_UPDATE = 32  # what an update costs beside its weights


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
        reached = {number: round_ for numbers, round_ in blocks for number in numbers}
        folder.drop_metrics(
            lambda at, trial, of: (
                at > reached.get(trial, at) or (trial in reached and of in ("theory", "paper"))
            )
        )
        folder.add_metrics([])  # the header
        _ = run.scorer.objective  # solved once, for all cores
        tasks = [partial(self._score, *block, cores) for block in blocks]
        with threadpool_limits(1 if cores > 1 else None):
            yield from in_turn(tasks, cores, folder, run.handle.interrupted)

    def _cores(self, first: Trial) -> int:
        """PyTorch has threads of its own, and hangs in a fork once it has used them."""
        config, trials = first.config, len(self.run.numbers)
        if not CAN_FORK or "torch" in sys.modules:
            return 1
        updates = trials * config.rounds * first.network.nodes
        work = updates * (config.model.size + _NUMBERS_PER_UPDATE)
        room = free_memory() / (3 * max(trial_bytes(first), WANTED_BYTES))
        return max(1, int(min(self.cores, trials, work / WORTH_A_FORK, room)))

    def _blocks(self, first: Trial, cores: int) -> Iterator[tuple[range, int]]:
        """Their trials, and the round that each goes on from. The cores get equal shares."""
        numbers = self.run.numbers
        saved = saved_blocks(self.run.events.folder, first.config.rounds)
        turns = math.ceil(len(numbers) / (cores * trials_side_by_side(first)))
        length, start = math.ceil(len(numbers) / (cores * turns)), numbers[0]
        while start <= numbers[-1]:
            stop = min(start + length, numbers[-1] + 1, *(n for n in saved if n > start))
            stop, round_ = saved.get(start, (stop, 0))
            yield range(start, stop), round_
            start = stop

    def _score(self, numbers: range, reached: int, cores: int) -> list[Score]:
        run, scores = self.run, list[Score]()
        # Trials share one σ, so each graph that has its own runs apart.
        for _, alike in groupby(map(run.make_trial, numbers), lambda t: t.laplacian_radius):
            block = Block(trials := list(alike), run.scorer.objective, run.events)
            if reached:
                block.saved = self._path(trials, reached)
            if run.keeps_state:
                block.save_as = self._path(trials, trials[0].config.rounds)
            run_blocks([block], run.handle.interrupted, partial(self._show, trials, cores))
            for trial, result in zip(block.trials, block.results, strict=False):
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
