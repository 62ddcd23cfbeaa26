"""A block: the trials that the batch engine runs side by side, with their curves and events."""

import threading
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np

from peergrad.agents import checkpoints
from peergrad.base.arrays import Array
from peergrad.experiments.engines.batch import Batch
from peergrad.experiments.engines.sim import LATENCY_S
from peergrad.learning.model import Samples
from peergrad.learning.samples import Feed, Partition, Table
from peergrad.learning.scoring.risk import Objective
from peergrad.learning.steps import StepRule
from peergrad.monitor.trial_state import fault_event
from peergrad.results.curves import Curves
from peergrad.results.folder import Metric
from peergrad.results.scoring import Status, TrialResult
from peergrad.results.trial import EventLog, Trial

EXCHANGE_S = 2 * LATENCY_S  # on the batch engine's clock: the longest that a link takes on sim
_MEMBER_EVENTS = {"join": "joined", "retire": "retired"}
KEPT_SAMPLES = 25_000_000  # numbers, for a block


@dataclass
class Block:
    """Consecutive trials of one run."""

    trials: list[Trial]
    objective: Objective
    events: EventLog
    saved: Path | None = None  # the state to go on from
    save_as: Path | None = None  # where to keep the state of the last round

    def __post_init__(self) -> None:
        self.results: list[TrialResult] = []
        # No trial follows one that diverged, as on the other engines. Those before it go on.
        self.going = len(self.trials)


@np.errstate(all="ignore")
def run_blocks(
    blocks: Sequence[Block], interrupted: threading.Event, show: Callable[[float], None]
) -> None:
    """Fills in their results. Several blocks must differ in nothing but their steps."""
    _keep_freed_memory()
    first, count = blocks[0].trials[0], len(blocks[0].trials)
    batch = Batch(_with_own_steps(blocks) if blocks[1:] else blocks[0].trials, len(blocks))
    if not blocks[0].saved:
        _keep_samples(batch, blocks)
    curves = [Curves(first, block.objective, block.trials) for block in blocks]
    if saved := blocks[0].saved:
        meta, arrays = checkpoints.load(saved)
        batch.restore(meta["round"], arrays)
        curves[0].go_on_from(blocks[0].events.folder)
    began, start = time.monotonic(), batch.round
    for block in blocks:
        _log(block, "resumed-run" if saved else "learning", start, round_=start)
    status: Status = "finished"
    for mark in (mark for mark in first.marks if mark > start):
        while batch.round < mark and not interrupted.is_set():
            batch.step()
        diverged = batch.diverged.reshape(-1, count)
        for place, block in enumerate(blocks):
            if diverged[place, : block.going].any():
                block.going = int(diverged[place].argmax())
                block.results = [deepcopy(batch.results("diverged")[place * count + block.going])]
        if batch.round < mark or not any(block.going for block in blocks):
            status = "interrupted"
            break
        _add_curves(batch, blocks, curves)
        show(mark / first.config.rounds)
    if status == "finished" and blocks[0].going == count and (path := blocks[0].save_as):
        checkpoints.save(path, {"round": batch.round}, batch.state())
    results = batch.results(status)
    for place, block in enumerate(blocks):
        block.results[:0] = results[place * count : place * count + block.going]
        for result in block.results:
            result.timing = block.events.timing(began, result.round - start, len(results))
            result.played = None if saved else result.played
        _log_faults(block, start, block.results[0].round)


def _keep_freed_memory() -> None:
    """glibc gives freed memory back beyond twice the largest block yet freed, of up to 32 MB.

    Faulting the temporaries' pages in again would take a fifth of a run. These are never touched.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


def _add_curves(batch: Batch, blocks: Sequence[Block], curves: Sequence[Curves]) -> None:
    estimates, sent, mark = batch.estimates, batch.sent_bytes.tolist(), batch.round
    alone = np.where(np.isnan(estimates[..., :1]), np.nan, batch.baselines.alone)
    centralized, seconds = batch.baselines.centralized, _seconds(blocks[0].trials[0], mark)
    for place, (block, own) in enumerate(zip(blocks, curves, strict=True)):
        if block.going:
            part = slice(first := place * len(block.trials), first + block.going)
            rows = own.of_nodes(mark, seconds, estimates[part])
            rows += own.of_baselines(mark, alone[part], centralized[part])
            for trial, total in zip(block.trials, sent[part], strict=False):
                rows.append(Metric.of_bytes(mark, seconds, trial.number, total))
            block.events.folder.add_metrics(rows)


def _log_faults(block: Block, start: int, stop: int) -> None:
    first = block.trials[0]
    faults = first.faults if first.number == 0 else ()
    for node in (k for each in faults if each.kind == "join" for k in each.nodes or ()):
        _log(block, "absent", 0, node)
    for fault in faults:
        for in_force, span in ((True, fault.start), (False, fault.end)):
            at = int(span.value) if span else 0
            if (span or in_force) and (start < at or not start) and at <= stop:
                _log(block, "fault", at, None, **fault_event(fault, in_force))
                for node in fault.nodes or () if fault.kind in _MEMBER_EVENTS else ():
                    _log(block, _MEMBER_EVENTS[fault.kind], at, node)
    block.events.clock = partial(_seconds, first, stop)


def _log(block: Block, event: str, at: int, node: int | None = None, **details: object) -> None:
    block.events.clock = partial(_seconds, block.trials[0], at)
    block.events.add(block.trials[0], event, node, **{"round_": at} | details)


def _seconds(trial: Trial, round_: int) -> float:
    return round_ // trial.config.local_steps * EXCHANGE_S


@dataclass(frozen=True)
class _Steps(StepRule):
    """Several rules, each for so many nodes in turn. Its step is a column."""

    rules: tuple[StepRule, ...] = ()
    nodes: int = 1

    def __call__(self, round_: float) -> Array:  # type: ignore[override]
        return np.repeat([rule(round_) for rule in self.rules], self.nodes)[:, None]


def _with_own_steps(blocks: Sequence[Block]) -> list[Trial]:
    trials = blocks[0].trials
    rules = tuple(block.trials[0].config.step for block in blocks)
    nodes = len(trials) * trials[0].network.nodes
    config = replace(trials[0].config, step=_Steps(**vars(rules[0]), rules=rules, nodes=nodes))
    return [replace(trial, config=config) for trial in trials]


def _keep_samples(batch: Batch, blocks: Sequence[Block]) -> None:
    """The regret reads every sample again, and drawing them costs as much as learning."""
    first, count = blocks[0].trials[0], len(blocks[0].trials)
    source, config, nodes = first.partition.source, first.config, first.network.nodes
    each = config.rounds * config.batch_size * source.rows_per_sample * source.dim
    wanted = len(first.regret_plan.rounds) and not isinstance(source, Table)
    if not wanted or count * nodes * each > KEPT_SAMPLES:
        return
    features, targets = batch.stream.hold(config.rounds)
    features = features.reshape(count, nodes, -1, source.rows_per_sample, source.dim)
    kept = [*map(Samples, features, targets.reshape(features.shape[:-1]))]
    for block in blocks:
        block.trials = [
            replace(trial, partition=_Kept.of(trial.partition, own))
            for trial, own in zip(block.trials, kept, strict=True)
        ]


class _KeptFeed(Feed):
    kept: Samples

    def take(self, start: int, stop: int) -> Samples:
        return Samples(self.kept.features[start:stop], self.kept.targets[start:stop])


class _Kept(Partition):
    """The same samples, already drawn as far as the run goes."""

    kept: Samples

    @classmethod
    def of(cls, partition: Partition, kept: Samples) -> Partition:
        own = cls(*(getattr(partition, each.name) for each in fields(partition)))
        vars(own)["kept"] = kept
        return own

    def feed(self, node: int) -> Feed:
        feed = _KeptFeed(self.source, self.seed, self.trial, node)
        feed.kept = Samples(self.kept.features[node], self.kept.targets[node])
        return feed
