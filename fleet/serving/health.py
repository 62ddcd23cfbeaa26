"""How an agent stands, copied out for the server's threads, as JSON and as Prometheus metrics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peergrad.agents.agent import AgentCore
from peergrad.agents.sample_sources import Flow, ScoredSource, is_useless
from peergrad.agents.spec import SampleSource
from peergrad.base.arrays import Array
from peergrad.data.encoding import Encoding
from peergrad.data.reading.rows import listed
from peergrad.fleet.saving import SaveGuard
from peergrad.fleet.serving.rows import RequestEncoder
from peergrad.learning.model import Model
from peergrad.results.verdict import never_predicted

_COUNTS = {
    "rows": "Rows learned from",
    "skipped": "Bad rows that were skipped",
    "clipped": "Wild values that were clipped",
}


@dataclass(frozen=True)
class ServedModel:
    encoder: RequestEncoder
    model: Model
    estimate: Array

    @property
    def encoding(self) -> Encoding:
        return self.encoder.encoding


@dataclass(frozen=True)
class Health:
    waiting_for: str = ""  # until it has begun
    served: ServedModel | None = None  # once it is trained
    state: str = "waiting"
    round: int = 0
    flow: Flow = "stalled"
    idle_s: float | None = None  # since the last row, if it has rows of its own
    scores: dict[str, float] = field(default_factory=dict)
    neighbours: dict[str, bool] = field(default_factory=dict)
    warnings: Sequence[str] = ()  # about its rows and its model

    @property
    def problems(self) -> list[str]:
        if self.waiting_for:
            return [f"It is waiting for {self.waiting_for}."]
        silent = [name for name, heard in self.neighbours.items() if not heard]
        found = {
            "The model has not learned from any row yet.": self.served is None,
            "The estimate has diverged.": self.state == "diverged",
            "The loss on new rows is over twice the zero model's.": is_useless(self.scores),
            "No rows are arriving.": self.flow == "stalled",
            "Its data has ended.": self.flow == "ended",
            f"These neighbours are not heard: {listed(silent)}.": bool(silent),
        }
        return [text for text, holds in found.items() if holds]

    def to_json(self) -> dict[str, Any]:
        problems = self.problems
        return {
            "status": "unready" if self.served is None else "degraded" if problems else "ok",
            "problems": problems,
            "warnings": list(self.warnings),
            "state": self.state,
            "round": self.round,
            "trained": self.served is not None,
            "rows_arriving": self.flow == "arriving",
            "seconds_since_row": self.idle_s and round(self.idle_s, 1),
            "neighbours": self.neighbours,
            "scores": {k: v if math.isfinite(v) else None for k, v in self.scores.items()},
        }

    def to_metrics(self, answers: dict[int, int]) -> str:
        """In the text format, since the client library would take 3 MB of a board's memory."""
        scores = {name: value for name, value in self.scores.items() if name not in _COUNTS}
        gauges = {
            "healthy": ("1 if /health lists no problem", not self.problems),
            "trained": ("1 once /predict answers", self.served is not None),
            "rows_arriving": ("1 while rows arrive", self.flow == "arriving"),
            "seconds_since_row": ("Since the last row, or the start", self.idle_s or 0),
            "round": ("The agent's round", self.round),
            "warnings": ("The warnings that /health lists", len(self.warnings)),
        }
        families = [
            _family(name, meaning, {"": value}) for name, (meaning, value) in gauges.items()
        ]
        families += [
            _family(f"{name}_total", meaning, {"": self.scores.get(name, 0)})
            for name, meaning in _COUNTS.items()
        ]
        families += [
            _family("score", "On new rows, before they are learned", scores, "score"),
            _family("neighbour_heard", "1 while it is heard", self.neighbours, "neighbour"),
            _family("predict_requests_total", "Answers of /predict", answers, "code"),
        ]
        return "".join(line for family in families for line in family)


def _family(name: str, meaning: str, values: dict[Any, Any], label: str = "") -> Iterator[str]:
    name = f"peergrad_agent_{name}"
    yield f"# HELP {name} {meaning}\n"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for key, value in values.items():
        text = str(key).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        labels = f'{{{label}="{text}"}}' if label else ""
        yield f"{name}{labels} {float(value)}\n"


class HealthCheck:
    """Looks at an agent from its own thread. Like the saved model, the served one stays good."""

    def __init__(self, source: SampleSource, initial: str) -> None:
        """`initial` is where its estimate came from, as in algorithm.initial."""
        self._source, self._random = source, initial == "random"
        self._trained = initial not in ("zero", "random")
        self._guard = SaveGuard(source, has_model=False)
        self._served: ServedModel | None = None

    def of(
        self, agent: AgentCore, encoding: Encoding, names: Sequence[object], warnings: Sequence[str]
    ) -> Health:
        source, estimate, served = self._source, agent.estimate, self._served
        own, scores = source if isinstance(source, ScoredSource) else None, source.scores()
        if own and self._random:  # mixing alone moves the estimate
            self._trained = scores["rows"] > 0
        elif not self._trained:  # and changes its last bits, if all began alike
            self._trained = not np.allclose(estimate, agent.spec.initial, 1e-6, 1e-12)
        changed = served is None or not np.array_equal(served.estimate, estimate)
        if self._trained and changed and self._guard.admits(agent):
            known = served and served.encoding is encoding
            encoder = served.encoder if served and known else RequestEncoder(encoding)
            self._served = ServedModel(encoder, agent.spec.config.model, estimate.copy())
        if (missed := scores.get("unpredicted")) is not None:
            model, label = agent.spec.config.model, encoding.label_names[int(missed)]
            weighted = bool(model.class_weights or model.counted_from)
            warnings = [*warnings, never_predicted("The model", "new", label, weighted)["text"]]
        peers = agent.neighbours.peers
        return Health(
            served=self._served,
            state=agent.state,
            round=agent.round,
            flow=own.flow if own else "arriving",
            idle_s=own.idle_s if own else None,
            scores=scores,
            neighbours={str(names[p.number]): bool(p.incarnation and not p.silent) for p in peers},
            warnings=warnings,
        )
