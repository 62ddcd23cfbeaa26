"""A run without the dashboard: a live table or plain rows, and the lines that close it."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from peergrad.base.text import printable
from peergrad.results.folder import RunFolder
from peergrad.views.names import MAIN_METRICS, name_of

REFRESH_S = 0.25
#: The columns of plain rows, by their keys in a status's headline.
_WITH_OPTIMUM = {
    "mean": ("excess risk", ".3e"),
    "alone": ("alone", ".3e"),
    "centralized": ("centralized", ".3e"),
    "gain_db": ("gain dB", ".2f"),
    "gap_db": ("gap dB", ".2f"),
}
_ON_ROWS = ("test_loss", "test_accuracy", "test_r2", "train_loss", "train_accuracy", "train_r2")
_SCORES = ("accuracy", "r2", "auc", "recall", "loss")
_NODE_LISTS = {"dead": "dead nodes", "liars": "liars", "absent": "absent nodes"}
_NAMED = 10


def follow(
    folder: RunFolder, trials: int, progress: Callable[[], float], ended: Callable[[float], bool]
) -> None:
    """Until `ended(timeout_s)` is true. `progress` serves an engine that writes no status."""
    console = Console()
    if not console.is_terminal:
        return _print_rows(folder, progress, ended)
    bar = Progress(BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
    task = bar.add_task("", total=1.0)
    with Live(bar, console=console, auto_refresh=False, transient=True) as live:
        while not ended(REFRESH_S):
            view: RenderableType = bar
            if status := folder.read_json(folder.status):
                done = (status["trial"] + status["round"] / status["rounds"]) / trials
                bar.update(task, completed=done, description=_headline(status))
                view = Group(bar, _node_table(status["nodes"], console.height - 4))
            else:
                bar.update(task, completed=progress())
            live.update(view, refresh=True)
    return None


def _print_rows(
    folder: RunFolder, progress: Callable[[], float], ended: Callable[[float], bool]
) -> None:
    """A row each time that the round has doubled, or another tenth of the work is done."""
    shown, tenths = (-1, 0), 0
    while not ended(REFRESH_S):
        status = folder.read_json(folder.status)
        if status and (columns := _columns(headline := status["headline"])):
            if (status["trial"], headline["round"] // 2) >= shown:
                headings = ("trial", "round", *(heading for heading, _ in columns.values()))
                widths = [max(len(heading), 11) for heading in headings]
                if shown[0] < 0:
                    print(*map(str.rjust, headings, widths))
                shown = (status["trial"], headline["round"])
                figures = [_figure(headline.get(key), style) for key, (_, style) in columns.items()]
                print(*map(str.rjust, (*map(str, shown), *figures), widths), flush=True)
        elif int(10 * progress()) > tenths:
            tenths = int(10 * progress())
            print(f"{10 * tenths:>3}%", flush=True)


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _columns(headline: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """With no optimum, the scores on rows stand in for the excess risk."""
    if headline.get("mean") is not None:
        return _WITH_OPTIMUM
    known = [key for key in _ON_ROWS if key in headline and "round" in headline]
    return {key: (name_of(key), ".4f") for key in known}


def _headline(status: dict[str, Any]) -> str:
    headline = status["headline"]
    parts = [f"round {status['round']:,}", f"{status['rounds_per_s']:,.0f}/s"]
    if (gain := headline.get("gain_db")) is not None:
        parts.append(f"gain {gain:.1f} dB")
    else:
        columns = list(_columns(headline).items())[:2]
        parts += [_listed([(name, headline.get(key))], style) for key, (name, style) in columns]
    return ", ".join(filter(None, parts))


def _node_table(nodes: list[dict[str, Any]], room: int) -> Table:
    """Where not all fit, those in trouble come first."""
    each = [node.get("scores", {}) | {"excess_risk": node["excess_risk"]} for node in nodes]
    known = (key for key in MAIN_METRICS if any(own.get(key) is not None for own in each))
    metric = next(known, MAIN_METRICS[0])
    nodes = [node | {"score": own.get(metric)} for node, own in zip(nodes, each, strict=True)]
    table = Table("node", "state", "round", name_of(metric), "heard", box=None)
    if len(nodes) > room:
        table.caption = f"{max(room, 1)} of {len(nodes)} nodes"
        nodes = sorted(nodes, key=lambda node: (node["state"] == "learning", -(node["score"] or 0)))
    for node in nodes[: max(room, 1)]:
        risk, heard = _figure(node["score"], ".3e"), f"{node['heard']}/{node['degree']}"
        table.add_row(
            Text(printable(node["name"])), node["state"], f"{node['round']:,}", risk, heard
        )
    return table


def closing_lines(summary: Mapping[str, Any]) -> list[str]:
    risks, nodes = summary["excess_risk"], summary["graph"]["nodes"]
    nodes -= len(summary["nodes"].get("liars") or ())
    trials = f", mean of {summary['trials']} trials" if summary["trials"] > 1 else ""
    rows = [("status", f"{summary['status']} at round {summary['round']:,}{trials}")]
    if scores := summary.get("scores"):  # of private data
        counts = f"{scores['skipped']:,} skipped, {scores.get('clipped', 0):,} clipped"
        rows.append(
            ("on new rows", f"{_scores(scores, scores.get('constant_accuracy'))}; {counts}")
        )
    for key, title in _NODE_LISTS.items():
        if named := summary["nodes"].get(key):
            more = f" and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
            rows.append((title, ", ".join(map(str, named[:_NAMED])) + more))
    if summary["status"] != "diverged":
        curves = [
            ("nodes", risks["mean"]),
            *((k, risks[k]) for k in ("alone", "centralized", "theory")),
        ]
        ideal = f"{10 * math.log10(max(nodes, 1)):.2f} dB"
        rows += [
            ("excess risk", _listed(curves, ".3g")),
            ("gain", _decibels(summary, "gain_db", f"over alone (10 log10 N = {ideal})")),
            ("gap", _decibels(summary, "gap_db", "to centralized")),
            ("regret", _regret(summary["regret"])),
            *_score_rows(summary),
        ]
        if risks["mean"] is None:
            rows.append(("disagreement", _listed([("", summary["disagreement"])], ".3g").strip()))
    rows.append(("messages", _messages(summary["messages"])))
    if rate := summary["timing"]["rounds_per_s"]:
        rows.append(("speed", f"{rate:,.{int(rate < 100)}f} rounds/s"))
    rows += [("note", note) for note in summary["notes"]]
    rows += [("warning", each["text"]) for each in summary.get("warnings", ())]
    return [printable(f"{name:<12} {text}") for name, text in rows if text]


def _listed(values: list[tuple[str, float | None]], style: str) -> str:
    return ", ".join(f"{name} {value:{style}}" for name, value in values if value is not None)


def _decibels(summary: Mapping[str, Any], key: str, against: str) -> str:
    if summary[key] is None:
        return ""
    error = summary["standard_error"].get(key)
    return f"{summary[key]:z.2f}{'' if error is None else f' ± {error:.2f}'} dB {against}"


def _regret(regret: dict[str, Any]) -> str:
    listed = _listed([(name, regret[name]) for name in ("global", "alone")], ",.1f")
    return f"{listed} (estimated from a sample)" if listed and regret["estimated"] else listed


def _score_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The baselines are given on the test rows, or else on the training rows."""
    scored = [name for name in ("train", "test") if _scores(summary[name])]
    for name in scored:
        constant = summary[name].get("constant", {}).get("accuracy")
        yield name, f"{_scores(summary[name], constant)} at the worst node"
    for learner in ("alone", "centralized") if scored else ():
        yield f" {learner}", _scores(summary[scored[-1]].get(learner, {}))


def _scores(scores: dict[str, Any], constant: float | None = None) -> str:
    parts = [_listed([(name_of(name), scores.get(name))], ".4f") for name in _SCORES]
    if parts[0] and constant is not None:
        parts[0] += f" (constant guess {constant:.4f})"
    return ", ".join(filter(None, parts))


def _messages(messages: dict[str, int]) -> str:
    counts = [f"{messages['sent']:,} sent ({messages['bytes'] / 1e6:,.1f} MB)"]
    counts += [
        f"{messages[name]:,} {name}"
        for name in ("lost", "late", "duplicates", "rejected")
        if messages[name] or name == "lost"
    ]
    return ", ".join(counts)
