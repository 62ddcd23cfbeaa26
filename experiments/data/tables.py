"""Delimited text and Parquet, both parsed by DuckDB."""

import csv
import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pandas

from peergrad.experiments.data import files, limits
from peergrad.experiments.data.cells import Column, folded
from peergrad.experiments.data.layout import Hints, Layout, is_filler, records, sample, sniff
from peergrad.experiments.data.rows import Rows, table
from peergrad.learning.errors import InputError

CHUNK_VECTORS = 256  # of 2,048 cells each
SUMMARY_ROWS = frozenset({"total", "totals", "grand total", "sum", "average", "mean"})
_KEPT_CHARS = limits.MAX_NAME_CHARS + 50  # enough to tell that a text is too long
_NUMERIC_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL")

# All cells in one long column, so that the query is no larger for a wide table. DuckDB converts
# the plain numbers; the other cells come back as text, for `parse_cell`.
_CELLS = f"""
    SELECT coalesce(number, 'nan'), CASE WHEN number IS NULL THEN left(cell, {_KEPT_CHARS}) END
    FROM (
        SELECT cell, CASE WHEN isfinite(value) AND NOT contains(cell, '_') THEN value END AS number
        FROM (
            SELECT cell, TRY_CAST({{digits}} AS DOUBLE) AS value
            FROM (
                SELECT unnest(list_value(*COLUMNS(*))) AS cell
                FROM read_csv(
                    $path, columns = $columns, delim = $separator, auto_detect = false,
                    header = false, quote = '"', escape = '"', new_line = '\\n',
                    max_line_size = {4 * limits.MAX_LINE_CHARS}, parallel = false
                )
            )
        )
    )
"""
_DIGITS = {".": "cell", ",": "replace(replace(cell, '.', '!'), ',', '.')"}


@contextmanager
def _database(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """DuckDB is only ever given a name of ours in `folder`, never a user's path or a URL."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": str(folder / "spill"),
        "threads": 1,
    }
    with duckdb.connect(config=config) as database:
        database.execute("SET enable_progress_bar = false")
        yield database


def read_table(path: Path, text: files.Text, hints: Hints) -> Rows:
    origin = files.shown(path)
    with text.path.open(encoding="utf-8") as lines:
        layout = sniff(origin, sample(lines), hints)
    tidy = text.path.with_name("rows")
    separator, count = _write_rows(text.path, tidy, layout)
    limits.check_shape(origin, count, layout.width)
    try:
        columns = _read_cells(tidy, separator, layout, count)
    except duckdb.Error as error:
        raise _broken_row(origin, text.path, layout, error) from None
    names = layout.names
    while len(columns) > 1 and not (names and names[-1].strip()) and columns[-1].missing.all():
        columns.pop()  # rows that end in a separator
        names = names and names[:-1]

    def locate(row: int) -> str:
        with (
            files.plain_text(path, hints.charset) as again,
            again.path.open(encoding="utf-8") as lines,
        ):
            found = islice(records(lines, layout.separator, layout.first_line), row, None)
            return next((f"line {record.line}" for record in found), f"row {row + 1}")

    rows = replace(table(origin, columns, names), locate=locate, notes=layout_notes(layout))
    return _without_summary_row(rows)


def layout_notes(layout: Layout) -> list[str]:
    notes = []
    if layout.titles:
        notes.append(f"Passed over {layout.titles} title line{'s' * (layout.titles > 1)}")
    if layout.decimal == ",":
        notes.append("Read commas as decimal marks")
    return notes


def _write_rows(source: Path, target: Path, layout: Layout) -> tuple[str, int]:
    """Only the rows, for DuckDB. Returns their separator, and at least their number."""
    count = 0
    with source.open(encoding="utf-8") as lines, target.open("w", encoding="utf-8") as out:
        if layout.separator == " ":
            writer = csv.writer(out, lineterminator="\n")
            for record in records(lines, " ", layout.first_line):
                writer.writerow(record.cells or [""])
                count += 1
            return ",", count
        for line in islice(lines, layout.first_line - 1, None):
            if not is_filler(line, layout.separator):
                out.write(line)
                count += 1
    return layout.separator, count


def _read_cells(path: Path, separator: str, layout: Layout, most_rows: int) -> list[Column]:
    width = layout.width
    numbers = np.empty(most_rows * width)
    codes = np.full(most_rows * width, -1, dtype=np.int32)
    texts: dict[str, int] = {}
    size = 0
    # Left to infer strings, pandas would convert every cell's text, nearly all of it null.
    with _database(path.parent) as database, pandas.option_context("future.infer_string", False):
        database.execute(
            _CELLS.format(digits=_DIGITS[layout.decimal]),
            {
                "path": glob.escape(str(path)),
                "columns": {f"c{position}": "VARCHAR" for position in range(width)},
                "separator": separator,
            },
        )
        while len(chunk := database.fetch_df_chunk(CHUNK_VECTORS)):
            values = numbers[size : size + len(chunk)] = chunk.iloc[:, 0].to_numpy()
            others = np.flatnonzero(np.isnan(values))
            local, distinct = pandas.factorize(chunk.iloc[:, 1].to_numpy()[others])
            known = [texts.setdefault(text, len(texts)) for text in distinct]
            codes[size + others] = np.array([*known, -1])[local]
            size += len(chunk)
    spellings = list(texts)
    columns = []
    for position in range(width):
        values, own = numbers[position:size:width].copy(), codes[position:size:width].copy()
        if own.max(initial=-1) < 0:
            columns.append(Column(values))
            continue
        used, own[own >= 0] = np.unique(own[own >= 0], return_inverse=True)
        columns.append(Column.of_codes(values, own, [spellings[i] for i in used], layout.decimal))
    return columns


def _broken_row(origin: str, path: Path, layout: Layout, error: duckdb.Error) -> InputError:
    """DuckDB counts the rows of our copy, so find the line in the file that the user has."""
    with path.open(encoding="utf-8") as lines:
        for line, cells in records(lines, layout.separator, layout.first_line, strict=True):
            if not cells:
                return InputError(
                    f"{origin}, line {line}: a quotation mark is not closed, or text follows it.\n"
                    'Mend that row; inside quotes, write " as "".'
                )
            if len(cells) < layout.width or any(cells[layout.width :]):
                return InputError(
                    f"{origin}, line {line}: {len(cells)} cell{'s' * (len(cells) > 1)}, where "
                    f"most rows have {layout.width}.\nMend or remove that row, or set "
                    f"data.separator if it is not {layout.separator!r}."
                )
    return InputError(f"{origin} can't be read as a table: {_first_line(error)}")


def _without_summary_row(rows: Rows) -> Rows:
    """Spreadsheets often end in a row of totals, which is no sample."""
    first, last = next(iter(rows.columns.values())), len(rows) - 1
    if first.codes is None or folded(first.text(last)).rstrip(":") not in SUMMARY_ROWS:
        return rows
    if last < 2 or (first.codes == first.codes[last]).sum() > 1:
        return rows
    note = f"Left out the last row, {first.text(last)!r}, as a summary of the others"
    return replace(rows.take(np.arange(last)), notes=[*rows.notes, note])


def read_parquet(path: Path) -> Rows:
    origin = files.shown(path)
    with files.scratch_folder() as folder, _database(folder) as database:
        link = folder / "data.parquet"
        link.symlink_to(path.absolute())
        name = glob.escape(str(link))
        try:
            stored = database.read_parquet(name, hive_partitioning=False)
            sizes = database.execute(
                "SELECT sum(num_values), sum(total_uncompressed_size) FROM parquet_metadata(?)",
                [name],
            ).fetchall()
            cells, unpacked = (int(size or 0) for size in sizes[0])
            limits.check_shape(origin, cells // len(stored.columns), len(stored.columns))
            limits.check_expansion(origin, path.stat().st_size, max(unpacked, 8 * cells))
            selected = [
                f"coalesce(#{number}::DOUBLE, 'nan') AS c{number}"
                if _is_numeric(str(kind))
                else f"coalesce(left(#{number}::VARCHAR, {_KEPT_CHARS}), '') AS c{number}"
                for number, kind in enumerate(stored.types, 1)
            ]
            arrays = [
                np.asarray(a) for a in stored.project(", ".join(selected)).fetchnumpy().values()
            ]
        except duckdb.Error as error:
            problem = _first_line(error).replace(str(link), path.name)
            raise InputError(f"{origin} can't be read as Parquet: {problem}") from None
        columns = [
            Column.of_numbers(array) if array.dtype.kind == "f" else Column.of_texts(array)
            for array in arrays
        ]
        kept = [not name.startswith("__index_level_") for name in stored.columns]  # from pandas
        return table(
            origin,
            [column for column, keep in zip(columns, kept, strict=True) if keep],
            [name for name, keep in zip(stored.columns, kept, strict=True) if keep],
        )


def _is_numeric(kind: str) -> bool:
    base = kind.partition("(")[0].removesuffix("EGER")
    return base.endswith(_NUMERIC_TYPES) and not kind.endswith("]")


def _first_line(error: Exception) -> str:
    return "".join(filter(str.isprintable, str(error).partition("\n")[0][:300]))
