"""`peergrad data`: what would be read from a file, without running anything."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from peergrad.base.errors import InputError
from peergrad.base.notes import Note
from peergrad.base.text import counted, printable
from peergrad.cli.run import Settings

MOST_COLUMNS = 60  # on a terminal; --json has them all
MOST_CLASSES = 25
CELL_WIDTH = 44
# The notes that the table of columns already gives, as a treatment.
_IN_TABLE = (
    "times",
    "short-times",
    "time-field",
    "asked",
    "owner",
    "undeclared",
    "empty",
    "ids",
    "counter",
)


def data(
    source: Annotated[str, typer.Argument(help="A data file, a named set, or a scenario's .toml.")],
    settings: Settings = None,
    sample: Annotated[
        str | None,
        typer.Option("--data", metavar="FILE", help="With a scenario: read this as its data."),
    ] = None,
    label: Annotated[str | None, typer.Option(help="Its column; by default the last.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print a draft of data.schema, as TOML.")
    ] = False,
) -> None:
    """Show each column's type, missing share, range and treatment, and the label's balance."""
    from peergrad.data.encoding.drafting import draft_schema
    from peergrad.data.loading import read_source
    from peergrad.data.report import report
    from peergrad.scenario import load_scenario
    from peergrad.scenario.learning import task_of

    path = Path(source) if source.lower().endswith(".toml") else None
    if sample and not path:
        raise InputError("--data goes with a scenario's .toml. Name one data file.")
    if as_json and schema:
        raise InputError("Give --json or --schema, not both.")
    keys = {"data.source": None if path else source, "data.label": label}
    scenario = load_scenario(path, settings or [], {k: v for k, v in keys.items() if v is not None})
    section, task = scenario.data, task_of(scenario)
    if sample:  # not as a setting, which would clash with the keys of a fleet's streams
        section = section.model_copy(update={"source": sample})
    if section.is_generated or section.is_private:
        raise InputError(
            f'data.source = "{section.source}" has no rows to show. '
            "Name a file, or give the scenario a sample with --data FILE."
        )
    rows = read_source(section)
    if schema:
        typer.echo(draft_schema(section, task, rows))
        return
    found, notes = report(section, task, scenario.seed, rows)
    typer.echo(json.dumps(found, allow_nan=False) if as_json else _in_words(found, notes))
    if found["problem"]:
        raise InputError(found["problem"])


def _in_words(report: dict[str, Any], notes: list[Note]) -> str:
    columns, label = report["columns"], report["label"]
    title = f"{report['source']}: {counted(report['rows'], 'row')}"
    if report["training_rows"] not in (None, report["rows"]):
        title += f", {report['training_rows']:,} to learn from"
    if report["features"]:
        title += f"; {counted(report['features'], 'feature')} ({report['encoding']})"
    table = [["column", "type", "missing", "range", "treatment"]]
    if (hidden := len(columns) - MOST_COLUMNS) > 1:
        columns = [*columns[: MOST_COLUMNS - 3], None, *columns[-3:]]
    for column in columns:
        table.append(_row(column) if column else [f"({hidden:,} more)", "", "", "", ""])
    lines = [title, "", *_aligned(table, right=[2])] if columns else [title]
    if label:
        lines += ["", label["note"] if not label["classes"] else f"Label {label['name']!r}:"]
        lines += _balance(label["classes"] or {}, label["task"] == "binary")
    in_table = _IN_TABLE if len(report["columns"]) <= MOST_COLUMNS else ()
    remarks = sorted((n for n in notes if n.code not in in_table), key=lambda n: n.is_warning)
    return "\n".join(map(printable, [*lines, *[""] * bool(remarks), *remarks]))


def _row(column: dict[str, Any]) -> list[str]:
    ends = [end for end in (column["min"], column["max"]) if end is not None]
    spans = [" to ".join(end if isinstance(end, str) else f"{end:.6g}" for end in ends)]
    if column["commonest"]:
        noun = "word" if ends else "value"
        spans.append(f"{counted(column['distinct'], noun)}: {', '.join(column['commonest'])}")
        spans[-1] += ", ..." * (column["distinct"] > len(column["commonest"]))
    name, span = _cut(column["name"]), _cut("; ".join(filter(None, spans)))
    return [name, column["type"], _share(column["missing"]), span, column["treatment"] or ""]


def _balance(classes: dict[str, int], binary: bool) -> list[str]:
    total, sides = sum(classes.values()), ["negative", "positive"] if binary else []
    table = [
        [f"  {_cut(name)}", f"{count:,}", _share(count / total), "".join(sides[at : at + 1])]
        for at, (name, count) in enumerate([*classes.items()][:MOST_CLASSES])
    ]
    more = len(classes) - MOST_CLASSES
    return _aligned(table, right=[1, 2]) + [f"  ({more:,} more)"] * (more > 0)


def _share(share: float) -> str:
    return "0%" if not share else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _cut(text: str) -> str:
    text = printable(text)
    return text if len(text) <= CELL_WIDTH else f"{text[: CELL_WIDTH - 3]}..."


def _aligned(table: list[list[str]], right: list[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.rjust if at in right else str.ljust for at in range(len(widths))]
    padded = (zip(pads, row, widths, strict=True) for row in table)
    return ["  ".join(pad(cell, width) for pad, cell, width in row).rstrip() for row in padded]
