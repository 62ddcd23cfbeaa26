"""What is done to rows before they are summarised or encoded, and what looks wrong with them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from peergrad.base.arrays import Array, Mask
from peergrad.base.errors import InputError
from peergrad.base.text import counted
from peergrad.data.encoding import Encoding, Reading
from peergrad.data.encoding.parts import Number, OneHot
from peergrad.data.encoding.statistics import label_name, summarize
from peergrad.data.limits import MAX_MAGNITUDE
from peergrad.data.reading.cells import BadRows
from peergrad.data.reading.rows import (
    Column,
    Decimal,
    Rows,
    folded,
    keys_of,
    listed,
    narrowed,
    parse_cell,
    quoted,
    spelled,
)
from peergrad.data.section import DataSection

FEW_CODES = 10  # a column with no more values than this has no missing-value code to tell apart
FLATTENED = 10  # times the deviation that a column has without its outliers
OUTLIER_SHARE = 0.002

_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|NAME\?|[A-Z]{3,9}[!?]|#+)|Err:5\d\d", re.IGNORECASE)
_NEGATIVE = re.compile(r"\((\D?\d[\d.,' ]*)\)|(\d[\d.,']*)-")  # as accountants write it
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]* ?([^\d\s.,]{1,5}[23]?)")
_CODE = re.compile(r"-1|-?9{2,}(\.9+)?|-999\.25|-[1-9]00+|-?8{3,}|255|-12[78]|-?3276[78]|65535")


def cleaned(rows: Rows, reading: Reading) -> Rows:
    """Without the values that stand for a missing one, and with full-width letters made plain."""
    if rows.clean:
        return rows
    numbers = [cell for cell in map(parse_cell, reading.missing) if isinstance(cell, float)]
    columns = {}
    for name, column in rows.columns.items():
        column = _respelled(column, reading, rows.decimal)
        if numbers and (absent := np.isin(column.numbers, numbers)).any():
            column = replace(column, numbers=np.where(absent, np.nan, column.numbers))
        columns[name] = column
    return replace(rows, columns=columns, clean=True)


def _respelled(column: Column, reading: Reading, decimal: Decimal) -> Column:
    def plain(word: str) -> str:
        word = narrowed(word)
        if word.endswith((")", "-")) and (signed := _NEGATIVE.fullmatch(word)):
            word = f"-{signed[1] or signed[2]}"
        broken = _SPREADSHEET_ERROR.fullmatch(word)
        return "" if broken or (reading.missing and folded(word) in reading.missing) else word

    if column.codes is None or (spellings := [*map(plain, column.words)]) == column.words:
        return column
    respelled = Column.of_codes(column.numbers, column.codes, spellings, decimal)
    nominal = any(not isinstance(parse_cell(word), str) for word in column.words[:100])
    return respelled.as_words() if nominal and np.isnan(column.numbers).all() else respelled


def labelled_rows(section: DataSection, rows: Rows, skip: bool = False) -> Rows:
    """The rows to learn from: cleaned, with a label, and of a class that is wanted.

    Rows with a cell that doesn't suit its column go too, if `skip` or data.bad_rows says so.
    """
    rows = cleaned(rows, Reading.of(section))
    name = label_name(section, rows)
    column = rows.columns[name]
    empty = column.missing
    if not column.wordy.any() and not np.isnan(column.numbers).all():
        empty = np.isnan(column.numbers)  # a dash among numbers
    if (own := section.declared.get(folded(name))) and own.min is not None and own.max is not None:
        empty = empty | (column.numbers < own.min) | (column.numbers > own.max)
    reasons = {"with no label": empty}
    if section.positive is not None and section.negative is not None:
        chosen = _among(column, [*keys_of(section.positive), *keys_of(section.negative)])
        if chosen.any():  # if not, fitting says which values there are
            reasons["of other classes"] = ~chosen & ~empty
    left_out = np.logical_or.reduce(list(reasons.values()))
    if left_out.all() and not skip:
        raise InputError(
            f"The label, column {quoted(name)} of {rows.origin}, is empty. Set data.label."
        )
    notes = [
        f"Left out {counted(m.sum(), 'row')} {reason}" for reason, m in reasons.items() if m.any()
    ]
    if empty.mean() > 0.5 and section.label is None and rows.label is None:
        notes.append(
            f"warning: the last column, {quoted(name)}, was taken as the label, but "
            f"{empty.mean():.0%} of it is empty. If it is the wrong one, set data.label."
        )
    rows = _without(replace(rows, notes=rows.notes + notes), left_out)
    bad = BadRows(rows.origin, skip or section.bad_rows == "skip")
    if classes := section.declared_classes(name):
        other = ~_among(rows.columns[name], keys_of(classes))
        rows = without_unfit(rows, {name: other}, bad, "which is not in data.classes")
    if bad.skip:
        huge = {key: np.abs(c.numbers) > MAX_MAGNITUDE for key, c in rows.columns.items()}
        rows = without_unfit(rows, huge, bad)
        rows = without_unfit(rows, dict(_stray_words(section, rows)), bad)
    return rows if skip else replace(rows, notes=rows.notes + bad.notes(len(rows)))


def _among(column: Column, keys: list[str]) -> Mask:
    names, codes = column.categories()
    return np.array([folded(name) in keys for name in names])[codes]


def _without(rows: Rows, left_out: Mask) -> Rows:
    return rows.take(np.flatnonzero(~left_out)) if left_out.any() else rows


def _stray_words(section: DataSection, rows: Rows) -> Iterator[tuple[str, Mask]]:
    categorical = rows.find_all("categorical", section.categorical)
    numeric, declared = rows.find_all("numeric", section.numeric), section.declared
    for name, stats in summarize(section, rows).columns.items():
        column, kind = rows.columns[name], (own := declared.get(folded(name))) and own.type
        if stats.time and (stats.is_time or kind == "time"):
            filled = column.wordy | ~np.isnan(column.numbers)
            yield name, filled & np.isnan(column.times[np.argmax(stats.time.read)])
        elif (
            kind == "number"
            or name in numeric
            or (stats.has_stray_words and not kind and name not in categorical)
        ):
            yield name, column.wordy


def unfit_cells(encoding: Encoding, columns: dict[str, Column]) -> dict[str, Mask]:
    """By column, the cells that this encoding can't turn into features."""
    parts = [part for part in encoding.parts if not isinstance(part, OneHot)]
    return {part.column: part.unfit(columns[part.column]) for part in parts}


def without_unfit(
    rows: Rows,
    unfit: dict[str, Mask],
    bad: BadRows,
    why: str = "",
    columns: dict[str, Column] | None = None,
) -> Rows:
    """Without the rows that have such a cell, each of which is reported to `bad`."""
    left_out = np.zeros(len(rows), dtype=np.bool_)
    for name, cells in unfit.items():
        if count := int((cells & ~left_out).sum()):
            row = int((cells & ~left_out).argmax())
            problem = (
                f"column {quoted(name)} holds {quoted((columns or rows.columns)[name].text(row))}"
            )
            bad.add(rows.locate(row), f"{problem}, {why}" if why else problem, count=count)
            left_out |= cells
    return _without(rows, left_out)


def measured_columns(encoding: Encoding) -> list[str]:
    """Those of numbers, with no declared range to keep the wild ones out."""
    names = [p.column for p in encoding.parts if isinstance(p, Number) and p.low is None]
    if encoding.task == "regression" and encoding.label.low is None:
        names.append(encoding.label.column)
    return names


def doubts(rows: Rows, names: list[str]) -> list[str]:
    """Warnings of numbers that are probably no measurements."""
    coded: dict[str, list[str]] = {}
    flattened = []
    for name in names:
        cells = rows.columns[name].numbers
        numbers = cells[~np.isnan(cells)]
        if len(numbers) < 2 * FEW_CODES:
            continue
        if (code := _missing_code(numbers)) is not None:
            coded.setdefault(spelled(code), []).append(name)
        elif (outlier := _flattening_outlier(numbers)) is not None:
            flattened.append((name, outlier, int((cells == outlier).argmax())))
    warnings = [
        f"warning: {code} in {listed(columns)} is far from the other values, and may be a code "
        f"for a missing one. If so, set data.missing = [{code}]."
        for code, columns in coded.items()
    ]
    if flattened:
        name, outlier, row = flattened[0]
        others = f" The same goes for {listed([each[0] for each in flattened[1:]])}."
        warnings.append(
            f"warning: an outlier flattens column {quoted(name)}: beside {outlier:g} "
            f"({rows.locate(row)}), its other values are nearly alike. Fix it, or list it in "
            f"data.missing.{others * (len(flattened) > 1)}"
        )
    return warnings


def unread_numbers(encoding: Encoding, rows: Rows) -> list[str]:
    """Warnings of columns that are taken for text, because a unit follows each number."""
    warnings = []
    for name, column in rows.columns.items():
        if len(column.words) > FEW_CODES and name != encoding.label.column:
            found = [_WITH_UNIT.fullmatch(word) for word in column.words[:100]]
            units = Counter(match[1] for match in found if match).most_common(1)
            if units and units[0][1] > 0.9 * len(found):
                warnings.append(
                    f"warning: column {quoted(name)} is taken for text, as its numbers end in "
                    f"{quoted(units[0][0])}. Remove that, to learn from them."
                )
    return warnings


def _missing_code(numbers: Array) -> float | None:
    for code in (numbers.min(), numbers.max()):
        if not _CODE.fullmatch(spelled(code)):
            continue
        rest = numbers[numbers != code]
        if len(np.unique(rest[:10_000])) <= FEW_CODES:
            continue
        gap, repeated = np.abs(rest - code).min(), len(numbers) - len(rest) > 1
        if gap > 3 * rest.std() or (repeated and code < 0 <= rest.min()):
            return float(code)
    return None


def _flattening_outlier(numbers: Array) -> float | None:
    distances = np.abs(numbers - numbers.mean())
    kept = len(numbers) - max(1, int(OUTLIER_SHARE * len(numbers)))
    usual = numbers[np.argpartition(distances, kept - 1)[:kept]]
    if usual.min() < usual.max() and numbers.std() > FLATTENED * usual.std():
        return float(numbers[distances.argmax()])
    return None
