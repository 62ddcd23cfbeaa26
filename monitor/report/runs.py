"""What a report reads of a run. Any file but the scenario may be missing."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from peergrad.coordinator.network import Network
from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder
from peergrad.monitor.report.values import Row, flat, scalars
from peergrad.monitor.results import RunCurves, read_events

UNFINISHED = "unfinished"  # killed, or still going
_BY_NODE = {
    "excess_risk.nodes": "excess risk",
    "test.nodes": "test score",
    "train.nodes": "training score",
    "regret.local": "local regret",
}


class StoredRun:
    def __init__(self, folder: RunFolder, label: str) -> None:
        self.folder, self.label = folder, label
        try:
            self.toml = folder.scenario.read_text(encoding="utf-8-sig")
            self.scenario = tomllib.loads(self.toml)
        except ValueError as error:
            raise InputError(f"{folder.scenario} is damaged: {error}.") from None
        self.settings = flat(self.scenario)
        self.summary: dict[str, Any] = folder.read_json(folder.summary) or {"status": UNFINISHED}
        self.results: Row = scalars(self.summary)

    @cached_property
    def curves(self) -> RunCurves:
        return RunCurves(self.folder)

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        return read_events(self.folder)

    @cached_property
    def network(self) -> Network | None:
        """The first trial's graph, without its weights."""
        if not (stored := self.folder.read_json(self.folder.network)):
            return None
        edges = np.array(stored["edges"], dtype=np.int64).reshape(-1, 2)
        near, far = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0).T
        starts = near.searchsorted(np.arange(len(stored["names"]) + 1))
        positions = np.array(stored["positions"], dtype=np.float64) if stored["positions"] else None
        return Network(stored["names"], starts, far, np.zeros(len(far)), positions)

    @cached_property
    def by_node(self) -> dict[str, list[float | None]]:
        """Each node's final results, by their titles. With no summary of them, the latest."""
        if not self.network:
            return {}
        names, summary = self.network.names, flat(self.summary)
        found = {title: summary.get(key) or [] for key, title in _BY_NODE.items()}
        if final := {title: each for title, each in found.items() if len(each) == len(names)}:
            return final
        for metric in self.curves.metrics:
            if not (each := self.curves.of_each_node(metric)).empty:
                latest = each.ffill().iloc[-1].to_dict()
                final[metric.replace("_", " ")] = [latest.get(str(name)) for name in names]
        return final

    @cached_property
    def dead(self) -> list[int]:
        gone = set(flat(self.summary).get("nodes.dead") or ())
        return (
            [k for k, name in enumerate(self.network.names) if name in gone] if self.network else []
        )

    def faulty_links(self) -> set[tuple[int, int]]:
        """Those that a fault lists, or that a partition cuts."""
        links, network = list[Sequence[int]](), self.network
        if not network:
            return set()
        for fault in self.scenario.get("faults", []):
            with suppress(InputError):  # a scenario edited since the run
                links += [[network.number(end) for end in link] for link in fault.get("links", [])]
                if fault.get("kind") == "partition":
                    nodes = fault["nodes"] if isinstance(fault["nodes"], list) else [fault["nodes"]]
                    side = [network.number(node) for node in nodes]
                    cut = np.isin(network.owners, side) & ~np.isin(network.neighbours, side)
                    links += np.column_stack([network.owners, network.neighbours])[cut].tolist()
        return {(min(link), max(link)) for link in links}


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Each once, labelled by as much of its path as tells it from the others."""
    folders = {path.resolve(): RunFolder.existing(path) for path in paths}
    common = os.path.commonpath([path.parent for path in folders])
    return [StoredRun(folder, str(path.relative_to(common))) for path, folder in folders.items()]


def differing_keys(runs: Sequence[StoredRun]) -> list[str]:
    """Of their scenarios. Those that all the runs have come first."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    first = runs[0].settings
    found = [key for key in keys if any(run.settings.get(key) != first.get(key) for run in runs)]
    return sorted(found, key=lambda key: any(key not in run.settings for run in runs))
