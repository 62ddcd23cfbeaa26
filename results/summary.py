"""summary.json: the trials' scores, averaged."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np

from peergrad.base.version import VERSION
from peergrad.graphs.network import Name
from peergrad.learning.scoring.measures import MEASURES
from peergrad.results import verdict
from peergrad.results.folder import FORMAT, strict
from peergrad.results.scoring import Score

_ON_A_TABLE = {
    "": " ".join((*MEASURES, "nodes")),
    ".alone": " ".join(MEASURES),
    ".centralized": " ".join(MEASURES),
    ".constant": "accuracy",
}
_MEANS = {
    "": "optimum_risk disagreement relative_distance mean_square_error",
    "excess_risk": "nodes mean worst alone centralized theory paper",
    "regret": "global local uncoordinated coordinated alone",
    **{
        f"{table}{learner}": keys
        for table in ("train", "test")
        for learner, keys in _ON_A_TABLE.items()
    },
    "graph": "nodes edges second_eigenvalue",
    "timing": "startup_s rounds_per_s seconds",
}
_MESSAGES = ("sent", "delivered", "lost", "late", "rejected", "duplicates", "corrupt", "bytes")


def summarize(
    scores: Sequence[Score], names: Sequence[Name], rows: int | None, features: int
) -> dict[str, Any]:
    """A trial that is not whole counts only if it is the only one. The worst sets the status."""
    last = scores[-1].values
    counted = [score.values for score in scores if score.whole] or [last]
    worst = next((s.values for s in scores[::-1] if s.values["status"] != "finished"), last)
    summary: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        **{key: worst.get(key) for key in ("status", "reason", "round")},
        "trials": len(counted),
    }
    errors = {}
    for group, keys in _MEANS.items():
        table = summary
        for part in filter(None, group.split(".")):
            table = table.setdefault(part, {})
        for name in keys.split():
            key = f"{group}.{name}".lstrip(".")
            table[name], error = _mean([values.get(key) for values in counted])
            if error is not None:
                errors[key] = error
    risks = summary["excess_risk"]
    warnings = verdict.merged([score.values for score in scores])
    codes = {each["code"] for each in warnings}
    for key, above, below, unsound in (
        ("gain_db", "alone", "mean", verdict.ALONE_DIVERGED),
        ("gap_db", "mean", "centralized", verdict.CENTRALIZED_DIVERGED),
    ):
        summary[key] = np.nan
        if worst["status"] != "diverged" and not codes & {unsound, "below-optimum"}:
            summary[key] = verdict.decibels(risks[above] or np.nan, risks[below] or np.nan)
        if len(counted) > 1 and np.isfinite(summary[key]):
            errors[key] = _decibel_error(counted, above, below)
    warnings += verdict.of_gain(summary["gain_db"], len(names), last.get("unequal_data", False))
    dead = np.isnan(np.array(last.get("excess_risk.nodes", []), dtype=np.float64))
    dead = np.array(last.get("dead", dead), dtype=bool)  # given where there are no excess risks
    liars = np.isin(np.arange(len(dead)), last.get("liars", []))
    absent = dead & np.isin(np.arange(len(dead)), last.get("absent", []))
    summary["regret"] |= {key: counted[-1].get(f"regret.{key}") for key in ("estimated", "note")}
    summary["timing"]["startup_s"] = scores[0].values.get("timing.startup_s")
    summary |= {
        "data": {"rows": rows, "features": features},
        "nodes": {
            "alive": int((~dead).sum()),
            "dead": [names[node] for node in np.flatnonzero(dead & ~liars & ~absent).tolist()],
            "absent": [names[node] for node in np.flatnonzero(absent).tolist()],
            "liars": [names[node] for node in np.flatnonzero(liars).tolist()],
            "names": list(names),
        },
        "messages": {
            name: sum(values.get(f"messages.{name}", 0) for values in counted) for name in _MESSAGES
        },
        "fingerprint": _fingerprint([values.get("fingerprint") for values in counted]),
        "standard_error": errors,
        "warnings": warnings,
        "notes": counted[-1].get("notes", []),
    }
    return strict(summary)  # type: ignore[no-any-return]


def _mean(values: list[Any]) -> tuple[Any, float | None]:
    """The mean over the trials that have a value; and for a number, its standard error."""
    given = [value for value in values if value is not None]
    if not given or (isinstance(given[0], int) and given.count(given[0]) == len(given)):
        return (given or [None])[0], None
    table = np.array(given, dtype=np.float64)
    known = ~np.isnan(table)
    with np.errstate(invalid="ignore"):
        mean = table.sum(axis=0, where=known) / known.sum(axis=0)
        if table.ndim > 1 or len(table) < 2:
            return mean, None
        return mean, float(table.std(ddof=1) / np.sqrt(len(table)))


def _decibel_error(counted: list[dict[str, Any]], above: str, below: str) -> float:
    """By the delta method, on paired trials."""
    top, bottom = (
        np.array([values.get(f"excess_risk.{name}") for values in counted], dtype=np.float64)
        for name in (above, below)
    )
    terms = top / top.mean() - bottom / bottom.mean()
    return float(10 / np.log(10) * terms.std(ddof=1) / np.sqrt(len(terms)))


def _fingerprint(prints: list[str | None]) -> str | None:
    if len(prints) == 1 or None in prints:
        return prints[0]
    return sha256("".join(map(str, prints)).encode()).hexdigest()
