"""Random tables in every format and dialect: a file and a stream give back what was written."""

import csv
import gzip
import io
import json

import numpy as np
import pytest
from encoded import LineEncoder, summarize_lines
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.base.errors import InputError
from peergrad.data.encoding.encoder import encode_labelled
from peergrad.data.encoding.fitting import fit
from peergrad.data.encoding.merging import merge
from peergrad.data.encoding.statistics import summarize
from peergrad.data.loading import read_file
from peergrad.data.section import DataSection
from peergrad.data.streams import Names, parser_for

SECTION = DataSection(source="private")
WORDS = ["pump", "New York", "Zürich", "a,b", "x;y", 'say "hi"', "it's", "温度", "p|q", "50 Hz"]
NAMES = ["load", "air temp", "größe", "rpm, max", "site", "Kind", "v1"]
TABLES = 8


def random_table(rng):
    """Names, and rows of floats, words and None. The last column is a label."""
    count = int(rng.integers(25, 50))

    def numbers():
        values = rng.normal(0, 10.0 ** rng.integers(0, 5), count)
        return values.round(int(rng.choice([0, 1, 2, 4]))).tolist()

    def words():
        return rng.choice(rng.choice(WORDS, 3, replace=False), count).tolist()

    columns = [rng.normal(5, 2, count).round(2).tolist()]
    columns += [[numbers, words][rng.integers(2)]() for _ in range(rng.integers(1, 5))]
    for column in columns[1:]:
        for row in rng.integers(1, count, rng.integers(0, 3)):
            column[row] = None
    columns.append(["yes", "no", *rng.choice(["yes", "no"], count - 2).tolist()])
    names = [*rng.choice(NAMES, len(columns) - 1, replace=False).tolist(), "failed"]
    return names, [list(row) for row in zip(*columns, strict=True)]


def delimited(separator):
    def write(rng, names, rows):
        decimal = str(rng.choice([".", ","])) if separator in ";\t" else "."
        gap = "?" if separator == " " else str(rng.choice(["", "NA", "?"]))
        quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)]

        def spell(cell):
            number = isinstance(cell, float)
            return gap if cell is None else str(cell).replace(".", decimal) if number else cell

        def one(cell):
            out = io.StringIO()
            csv.writer(out, delimiter=separator, quoting=quoting).writerow([spell(cell), ""])
            return out.getvalue().rpartition(separator)[0]

        between = str(rng.choice(["{}", "{} ", " {} "])).format(separator)
        end = separator * int(rng.random() < 0.2)
        titles = ["Plant report", ""] * int(rng.random() < 0.3)
        return titles + [between.join(map(one, row)) + end for row in [names, *rows]]

    return write


def objects(rng, names, rows):
    def record(row, shuffled):
        pairs = [(name, cell) for name, cell in zip(names, row, strict=True)]
        pairs = [pair for pair in pairs if pair[1] is not None or rng.random() < 0.5]
        return dict(pairs[::-1] if shuffled else pairs)

    plain = bool(rng.integers(2))
    return [json.dumps(record(row, k % 3 == 1), ensure_ascii=plain) for k, row in enumerate(rows)]


def nested(rng, names, rows):
    inner, names[:-1] = names[:-1], [f"readings.{name}" for name in names[:-1]]
    return [
        json.dumps({"readings": dict(zip(inner, row, strict=False)), "failed": row[-1]})
        for row in rows
    ]


def arrays(rng, names, rows):
    return [*map(json.dumps, [names, *rows])]


def arff(rng, names, rows):
    def spell(cell):
        if isinstance(cell, str):
            return "'" + cell.replace("'", "\\'") + "'"
        return "?" if cell is None else str(cell)

    lines = ["% made up", "@RELATION plant"]
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        values = sorted({spell(cell) for cell in column if isinstance(cell, str)})
        lines.append(
            f"@attribute {spell(name)} {'{' + ','.join(values) + '}' if values else 'real'}"
        )
    between = str(rng.choice([",", ", "]))
    return [*lines, "", "@data", *(between.join(map(spell, row)) for row in rows)]


def json_array(path, names, rows):
    path.write_text(json.dumps([dict(zip(names, row, strict=True)) for row in rows], indent=1))


def workbook(path, names, rows):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [names, *rows]:
        book.active.append(row)
    book.save(path)


def parquet(path, names, rows):
    import duckdb
    import pandas as pd

    with duckdb.connect() as database:
        database.from_df(pd.DataFrame(rows, columns=names)).write_parquet(str(path))


LINES = {
    name: delimited(mark)
    for name, mark in zip(["csv", "ssv", "tsv", "bars", "spaces"], ",;\t| ", strict=True)
}
LINES |= {"objects": objects, "nested": nested, "arrays": arrays, "arff": arff}


def cells_of(rows):
    def cell(column, row):
        if column.codes is not None and column.codes[row] >= 0:
            return column.words[column.codes[row]]
        return None if np.isnan(column.numbers[row]) else float(column.numbers[row])

    return [[cell(column, row) for column in rows.columns.values()] for row in range(len(rows))]


@pytest.mark.parametrize("write", LINES.values(), ids=LINES)
def test_a_file_and_a_stream_give_the_rows_that_were_written(write, tmp_path):
    for seed in range(TABLES):
        rng, path, problems = np.random.default_rng(seed), tmp_path / "rows", []
        names, rows = random_table(rng)
        lines = write(rng, names, rows)
        content = (
            str(rng.choice(["\n", "\r\n"])).join(lines).encode(["utf-8", "utf-8-sig"][seed % 2])
        )
        path.write_bytes(content if seed % 3 else gzip.compress(content))

        from_file = read_file(SECTION, path)
        from_stream = parser_for(SECTION, lines, Names()).parse(lines, problems)
        for read in (from_file, from_stream):
            assert (list(read.columns), cells_of(read), problems) == (names, rows, []), seed

        encoding, _ = fit(SECTION, None, summarize(SECTION, from_file))
        whole = encode_labelled(encoding, from_file, [])
        late = LineEncoder(SECTION, encoding)  # it has no first lines to go by
        pieces = [late.encode(*lines[at : at + 7]) for at in range(0, len(lines), 7)]
        assert_allclose(np.vstack([piece.features for piece in pieces if piece]), whole.features)


@pytest.mark.parametrize("write", [json_array, workbook, parquet])
def test_a_document_gives_the_rows_that_were_written(write, tmp_path):
    for seed in range(TABLES // 2):
        names, rows = random_table(np.random.default_rng(seed))
        write(tmp_path / "rows", names, rows)
        read = read_file(SECTION, tmp_path / "rows")
        assert (list(read.columns), cells_of(read)) == (names, rows), seed


def test_libsvm_from_a_file_and_from_a_stream(tmp_path):
    for seed in range(TABLES):
        rng = np.random.default_rng(seed)
        matrix = rng.normal(size=(30, 9)).round(3) * (rng.random((30, 9)) < 0.4)
        matrix[0, -1], labels = 1, rng.choice([-1, 1], 30)
        lines = [
            " ".join([f"{label:+}", *(f"{at}:{row[at]}" for at in np.flatnonzero(row))])
            for label, row in zip(labels, matrix, strict=True)
        ]
        (tmp_path / "rows").write_text("\n".join(lines))
        problems, spoiled = [], [*lines[:9], "1 3:x", *lines[9:]]
        streamed = parser_for(SECTION, lines, Names()).parse(spoiled, problems)
        for read in (read_file(SECTION, tmp_path / "rows"), streamed):
            assert_array_equal(read.matrix.toarray(), matrix)
            assert_array_equal(read.columns["label"].numbers, labels)
        assert len(problems) == 1


def readings(count=40, **more):
    return [
        json.dumps({"rpm": 900 + k * k % 17, "heat": k * 7 % 13, **more, "failed": k % 2 == 0})
        for k in range(count)
    ]


def encoder_of(lines, section=SECTION):
    return LineEncoder(section, fit(section, None, summarize_lines(section, lines))[0], lines)


@pytest.mark.parametrize(
    "line",
    [
        '{"rpm": 9',
        "[1, 2, true]",
        "17",
        '{"rpm": "fast", "heat": 1, "failed": true}',
        '{"status": "alive"}',
        '{"a":' * 5000 + "1" + "}" * 5000,
    ],
    ids=lambda line: line[:12],
)
def test_a_bad_json_line_is_skipped_and_counted(line):
    stream = encoder_of(readings())
    assert len(stream.encode(*readings(3), line, *readings(2)).targets) == 5
    assert stream.skipped == 1


def test_the_decimal_mark_is_taken_from_the_first_row_that_shows_it():
    idle = ["rpm;failed", *(f"0;{k % 2}" for k in range(20))]
    parser, problems = parser_for(SECTION, idle, Names()), []
    assert cells_of(parser.parse(["1,250;1", "3;0"], problems)) == [[3, 0]]
    assert cells_of(parser.parse(["2,5;1", "1,250;0"], problems)) == [[2.5, 1], [1.25, 0]]
    assert len(problems) == 1


def test_a_late_start_finds_the_separator_that_fits():
    lines = ["rpm kind failed", *(f"{k * k} {'a,b' if k % 3 else 'c'} {k % 2}" for k in range(30))]
    late = LineEncoder(SECTION, fit(SECTION, None, summarize_lines(SECTION, lines))[0])
    assert len(late.encode('4 "1,2" 0', *lines[1:]).targets) == 31


def test_a_stream_may_be_told_to_stop_at_a_bad_row():
    stream = encoder_of(readings(), DataSection(source="private", bad_rows="error"))
    assert len(stream.encode(*readings(2), '{"rpm": 901, "failed": null}').targets) == 2
    with pytest.raises(InputError, match="column 'rpm' holds 'fast'"):
        stream.encode('{"rpm": "fast", "failed": true}')


def test_a_key_that_only_some_nodes_have_sent_is_missing_at_the_others():
    plain, fuller = readings(), readings(fan="on")
    pooled = merge({"a": summarize_lines(SECTION, plain), "b": summarize_lines(SECTION, fuller)})
    encoding, _ = fit(SECTION, None, pooled)
    assert encoding.feature_names == ["rpm", "heat", "fan=on", "fan=", "intercept"]
    assert LineEncoder(SECTION, encoding, plain).encode(plain[0]).features[0, 2:4].tolist() == [
        0,
        1,
    ]
    other = ['{"volts": 3, "amps": 2, "failed": true}'] * 20
    with pytest.raises(InputError, match="differ"):
        merge({"a": pooled, "b": summarize_lines(SECTION, other)})


def test_a_later_arff_heading_says_where_the_columns_are():
    def text(names):
        kinds = {"rpm": "real", "failed": "{0,1}"}
        rows = ({"rpm": 900 + k * k, "failed": k % 2} for k in range(20))
        heading = ["@relation r", *(f"@attribute {name} {kinds[name]}" for name in names), "@data"]
        return heading + [",".join(str(row[name]) for name in names) for row in rows]

    first, second = text(["rpm", "failed"]), text(["failed", "rpm"])
    table = (stream := encoder_of(first)).encode(*first, *second)
    assert_array_equal(table.features[:20], table.features[20:])
    assert (stream.skipped, stream.heading) == (0, second[:4])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([f"pump,site=a rpm={k},heat=2 {k}000" for k in range(20)], "InfluxDB"),
        (["{", '"rpm": 1,', '"failed": true', "}"] * 5, "jq -c"),
        (["\x1f\ufffd\x08\0\0\0a"] * 12, "not text"),
    ],
)
def test_a_stream_in_a_format_that_is_not_read_is_named(lines, cause):
    with pytest.raises(InputError, match=cause):
        summarize_lines(SECTION, lines)
