"""Reading a run folder back, whether the run finished, was killed or is still going."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from peergrad.learning.errors import InputError
from peergrad.monitor.folder import Metric, RunFolder
from peergrad.monitor.text import cell

_BLOCK_BYTES = 16 * 2**20
_TYPES = dict(
    zip(
        Metric._fields,
        ("int64", "float64", "int64", "object", "object", "object", "float64"),
        strict=True,
    )
)
_CURVE_KEYS = ["metric", "learner", "round"]


def read_metrics(folder: RunFolder) -> pd.DataFrame:
    """metrics.csv. `node` is the name as in the graph, or missing for a learner as a whole."""
    return pd.concat(_blocks(folder), ignore_index=True)


def read_events(folder: RunFolder) -> list[dict[str, Any]]:
    """events.jsonl, less a last line that was cut short."""
    lines = folder.events.read_bytes().split(b"\n")[:-1] if folder.events.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise InputError(f"{folder.events} is damaged: {error}.") from error


class RunCurves:
    """A run's curves, averaged over the trials that its summary counts.

    The file is read block by block, so memory does not grow with the number of trials.
    """

    def __init__(self, folder: RunFolder) -> None:
        counted = (folder.read_json(folder.summary) or {}).get("trials", np.inf)
        sums, by_node = [], []
        for block in _blocks(folder):
            named = block["node"].notna()
            by_node.append(block[named & (block["trial"] == 0)])
            whole = block[~named & (block["trial"] < counted)]
            whole = whole.assign(square=whole["value"] ** 2, trials=1)
            sums.append(whole.groupby(_CURVE_KEYS)[["value", "square", "trials"]].sum())
        total = pd.concat(sums).groupby(_CURVE_KEYS).sum()
        mean = total["value"] / total["trials"]
        variance = (total["square"] - mean * total["value"]).clip(lower=0) / (total["trials"] - 1)
        error = np.sqrt(variance / total["trials"]).where(total["trials"] > 1)
        self._whole = pd.DataFrame({"mean": mean, "error": error}).reset_index()
        self._by_node = pd.concat(by_node)
        self.trials = int(total["trials"].max()) if len(total) else 0
        self.metrics: list[str] = sorted({*self._whole["metric"], *self._by_node["metric"]})
        rounds = [*self._whole["round"], *self._by_node["round"].nlargest(1)]
        self.last_round = int(max(rounds, default=0))

    def of(self, learner: str, metric: str) -> pd.DataFrame:
        """`mean` and its standard `error` by round. Empty if the run has no such curve."""
        whole = self._whole
        rows = whole[(whole["learner"] == learner) & (whole["metric"] == metric)]
        if rows.empty and learner == "nodes" and not (each := self.of_each_node(metric)).empty:
            return pd.DataFrame({"mean": each.mean(axis=1), "error": np.nan})
        return rows.set_index("round")[["mean", "error"]]

    def of_each_node(self, metric: str) -> pd.DataFrame:
        """The first trial, by round, with a column for each node. NaN while a node is dead."""
        rows = self._by_node[self._by_node["metric"] == metric]
        rows = rows.assign(node=rows["node"].map(str))
        rows = rows.drop_duplicates(["round", "node"], keep="last")
        return rows.pivot(index="round", columns="node", values="value")


def _blocks(folder: RunFolder) -> Iterator[pd.DataFrame]:
    """At least one, which may be empty."""
    yield pd.DataFrame(columns=list(_TYPES)).astype(_TYPES)
    if not folder.metrics.exists():
        return
    network = folder.read_json(folder.network) or {}
    names = {str(cell(name)): name for name in network.get("names", [])}
    with folder.metrics.open("rb") as file:
        header = file.readline()
        while text := file.read(_BLOCK_BYTES) + file.readline():
            if not (text := text[: text.rfind(b"\n") + 1]):
                break
            try:
                block = pd.read_csv(
                    io.BytesIO(header + text),
                    usecols=list(_TYPES),
                    dtype=_TYPES,
                    keep_default_na=False,  # a node may be called NA
                    na_values=[""],
                )
            except ValueError as error:
                raise InputError(f"{folder.metrics} is damaged: {error}.") from error
            codes, written = pd.factorize(block["node"])
            restored = np.array([*(names.get(name, name) for name in written), None], dtype=object)
            yield block.assign(node=pd.Series(restored[codes], dtype=object))
