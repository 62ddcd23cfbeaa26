"""Files as loggers and other programs write them are read as they were meant."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.base.errors import InputError
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.loading import read_file, read_own, read_source
from peergrad.data.section import DataSection
from peergrad.data.streams import Names, parser_for

SECTION = DataSection(source="private")


def cells(rows):
    def cell(column, row):
        if column.codes is not None and column.codes[row] >= 0:
            return column.words[column.codes[row]]
        return None if np.isnan(column.numbers[row]) else float(column.numbers[row])

    return {name: [cell(c, row) for row in range(len(rows))] for name, c in rows.columns.items()}


@pytest.fixture(params=["file", "stream"])
def read(request, save):
    def read(lines):
        if request.param == "file":
            return cells(read_file(SECTION, Path(save("\n".join(lines)))))
        problems = []
        rows = parser_for(SECTION, lines, Names()).parse(lines, problems)
        assert problems == []
        return cells(rows)

    return read


FLOW = [round(3 + k * 7 % 11 / 8, 3) for k in range(30)]
LEVEL = [round(1 + k * 5 % 13 / 4, 2) for k in range(30)]
BODY = [f"{flow},{level}" for flow, level in zip(FLOW, LEVEL, strict=True)]


@pytest.mark.parametrize(
    "top",
    [
        ["flow,level", "l/s,m"],
        ["flow,level", ",m"],
        ['"TOA5","Weir","CR6","77","os"', '"flow","level"', '"l/s","m"', '"Avg","Smp"'],
        ["#group,false", "#datatype,double", "#default,", "flow,level"],
    ],
)
def test_units_and_annotations_around_a_header_are_passed_over(top, read):
    assert read([*top, *BODY]) == {"flow": FLOW, "level": LEVEL}
    if len(top) == 2:
        assert read([*top, *BODY, *top, *BODY]) == {"flow": FLOW * 2, "level": LEVEL * 2}


def test_a_header_may_start_with_a_hash(read):
    assert read(["#flow,level", *BODY]) == {"#flow": FLOW, "level": LEVEL}


@pytest.mark.parametrize("first", ["dam,offline,offline", "2024-05-01 10:00,offline,offline"])
def test_a_first_row_of_words_is_not_taken_for_units(first, load):
    start = first.partition(",")[0]
    with pytest.raises(InputError, match="line 2 has 'offline'"):
        load("\n".join(["site,flow,level", first, *(f"{start},{row}" for row in BODY)]))


@pytest.mark.parametrize("titles", [["Mill Lane"], ["Mill Lane", "52.1 0.3 14 m rev 7"]])
def test_titles_over_a_table_with_no_header(titles, read):
    rows = np.random.default_rng(0).normal(15, 4, (25, 9)).round(1)
    found = read([*titles, *("  ".join(map(str, row)) for row in rows)])
    assert_array_equal([*found.values()], rows.T)


def test_a_later_header_may_bring_another_separator(read):
    later = [f"{level};{flow}" for flow, level in zip(FLOW, LEVEL, strict=True)]
    found = read(["flow,level", *BODY, "level;flow", *later, "flow,level", *BODY])
    assert found == {"flow": FLOW * 3, "level": LEVEL * 3}


def test_a_bad_row_under_a_later_header_is_named_by_its_line(load):
    with pytest.raises(InputError, match="line 34: 3 cells, where the last header has 2"):
        load("\n".join(["flow,level", *BODY, "level;flow", "1;2", "1;2;3"]))


def test_a_decimal_comma_may_first_show_after_a_long_idle_start(read):
    found = read(["flow;on", *["0;0"] * 1500, "2,5;1", "1,250;1"])
    assert found["flow"][-3:] == [0, 2.5, 1.25]


def test_rows_that_data_skip_passes_over_may_come_again(save):
    section = DataSection(source=save("1,2\n3,4\n1,2\n5,6\n"), skip=1)
    assert cells(read_file(section, Path(section.source)))["0"] == [3, 1, 5]


def test_keys_that_differ_only_in_case(read):
    both = [json.dumps({"T": 20 + k, "t": k, "y": k % 2}) for k in range(5)]
    found = read([*both, '{"t": 9, "T": 30, "y": 1}'])
    assert [*found.values()][:2] == [[20, 21, 22, 23, 24, 30], [0, 1, 2, 3, 4, 9]]
    assert read(['{"Temp": 1, "y": 0}', '{"temp": 2, "y": 1}'])["Temp"] == [1, 2]


def test_twin_keys_are_matched_by_their_case_in_either_order(load):
    agreed = Names(["T", "t (2)", "y"], ["T", "t (2)", "y"])
    for lines in (['{"t": 1, "T": 20, "y": 0}'] * 2, ["t,T,y", "1,20,0", "1,20,0"]):
        found = cells(parser_for(SECTION, lines, agreed).parse(lines, []))
        assert (found["T"], found["t (2)"]) == ([20, 20], [1, 1])
    table = "T,t,x\n" + "\n".join(f"{row},{k}.5" for k, row in enumerate(BODY))
    assert_allclose(load(table, label="t").source.targets, LEVEL)


def as_workbook(path, records):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [records[0], *(record.values() for record in records)]:
        book.active.append([*row])
    book.save(path)


TYPED = {
    "json": lambda path, records: path.write_text(json.dumps(records)),
    "jsonl": lambda path, records: path.write_text("\n".join(map(json.dumps, records))),
    "arrays": lambda path, records: path.write_text(
        "\n".join(json.dumps([*row]) for row in [records[0], *(r.values() for r in records)])
    ),
    "xlsx": as_workbook,
}


@pytest.mark.parametrize("write", TYPED.values(), ids=TYPED)
def test_typed_numbers_are_never_read_by_a_decimal_comma(write, tmp_path):
    path, weights = tmp_path / "rows", [1.234 + k for k in range(30)]
    weights = [round(weight, 3) for weight in weights]
    write(path, [{"kg": kg, "doors": ["1,2", "2,3"][k % 2]} for k, kg in enumerate(weights)])
    assert cells(read_file(SECTION, path)) == {"kg": weights, "doors": ["1,2", "2,3"] * 15}
    write(path, [{"kg": kg, "heat": f"{k},5"} for k, kg in enumerate(weights)])
    assert cells(read_file(SECTION, path)) == {"kg": weights, "heat": [k + 0.5 for k in range(30)]}


ZONED = """
import sys
from pathlib import Path
from peergrad.data.reading.formats import read_rows
from peergrad.data.reading.layout import Hints
for path in sys.argv[1:]:
    print(read_rows(Path(path), Hints()).columns["at"].times[0, 0] % 86400 / 3600)
"""


def test_zoned_times_in_parquet_are_on_their_own_clock_on_any_machine(tmp_path):
    import duckdb

    paths = []
    for zone in (None, "Europe/Paris", "-03:00"):
        described = json.dumps({"columns": [{"field_name": "at", "metadata": {"timezone": zone}}]})
        paths.append(tmp_path / f"{len(paths)}.parquet")
        duckdb.execute(
            "COPY (SELECT TIMESTAMPTZ '2024-07-01 10:00:00+00' AS \"at\", 1 AS y) "
            f"TO '{paths[-1]}' (KV_METADATA {{pandas: '{described}'}})"
        )
    tokyo = os.environ | {"TZ": "Asia/Tokyo"}
    hours = subprocess.check_output([sys.executable, "-c", ZONED, *paths], env=tokyo, text=True)
    assert hours.split() == ["10.0", "12.0", "7.0"]


def arff(kind, *rows):
    return ["@relation r", "@attribute x real % in mm", f"@attribute y {kind}", "@data", *rows]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (arff("{yes,no} % {sic}", "1,yes % checked", "2,no% twice"), ["yes", "no"]),
        (arff("{5%,'a % b'}", "1,5%", "2,'a % b' % c"), ["0.05", "a % b"]),
        (arff("{NA,EU,null}", "1,NA", "2,?"), ["NA", None]),
        (arff("{AA,Aa,aa}", "1,aa", "2,AA"), ["aa (3)", "AA"]),
        (arff("{1,2}", "1,2.0", "2,1"), ["2", "1"]),
        (arff("{a b 'c d'}", "1 b", "2  'c d'"), ["b", "c d"]),
        (arff("{New York,Oslo}", "1,New York", "2, oslo"), ["New York", "Oslo"]),
        (arff("{a,b}", "1,b,{2.5}", "{0 2}, {3}"), ["b", "a"]),
        (arff('date "MM/dd/yyyy"', "1,01/02/2024", "2,?"), ["2024-01-02 00:00:00", None]),
        (
            arff("date \"yyMMdd'T'HHmm\"", "1,240102T0630", "2,240103T1800"),
            ["2024-01-02 06:30:00", "2024-01-03 18:00:00"],
        ),
        (arff("date 'h:mm a'", "1,'6:30 PM'", "2,'6:30 AM'"), ["18:30:00", "06:30:00"]),
    ],
)
def test_arff_as_weka_reads_it(lines, wanted, read):
    assert read(lines) == {"x": [1, 2], "y": wanted}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (arff("{a,b}", "1,a", "2,c"), "line 6: 'c' is no declared value of 'y'"),
        (arff("date dd.MM.yyyy", "1,31.02.2024"), "line 5: '31.02.2024' is not a date"),
        (arff("real", "1,2,3"), "line 5: 3 cells, where the heading has 2"),
    ],
)
def test_an_arff_row_that_breaks_its_heading_is_named(lines, cause, load):
    with pytest.raises(InputError, match=cause):
        load("\n".join(lines))


def test_declared_classes_stay_apart_in_training(load):
    rows = [f"{k}.5,{['AA', 'Aa', 'aa', 'NA'][k % 4]}" for k in range(20)]
    dataset = load("\n".join(arff("{AA,Aa,aa,NA}", *rows)))
    assert np.bincount(dataset.source.targets.astype(int)).tolist() == [5, 5, 5, 5]


def test_an_agents_own_file_may_have_a_few_bad_rows(save):
    rows, skipped = read_own(SECTION, Path(save("\n".join(["a,b", *BODY, "1,2,3", "err,2"]))))
    assert (cells(rows), skipped) == ({"a": FLOW, "b": LEVEL}, 2)
    with pytest.raises(InputError, match=r"5 bad rows beside 30 good ones\. The first, line 32"):
        read_own(SECTION, Path(save("\n".join(["a,b", *BODY, *["1,2,3"] * 5]))))


@pytest.mark.parametrize("top", ["// exported on Monday", "```json"])
def test_json_under_a_line_that_is_no_json_is_named(top, load):
    with pytest.raises(InputError, match="line 1, character 1: this is not JSON"):
        load(top + "\n" + json.dumps([{"x": 1, "y": 2}] * 3, indent=1))


def test_a_short_table_of_decimal_commas_is_split_at_its_semicolons(read):
    found = read(["from;to;km", "weir;lock;1,5", "lock;quay;2,25", "quay;weir;1,0"])
    assert found["km"] == [1.5, 2.25, 1]


def test_a_json_number_beyond_a_float_is_named(load):
    rows = [f'{{"x": {x}, "y": {k / 3}}}' for k, x in enumerate([*FLOW, "1e999", "9" * 400])]
    with pytest.raises(InputError, match="line 31: column 'x' holds a number beyond"):
        load("\n".join(rows))


def test_a_broken_attribute_later_in_a_stream_is_only_a_bad_line():
    good, problems = arff("real", "1,2"), []
    lines = [*good, "@relation r", "@attribute x rea", *good]
    assert len(parser_for(SECTION, good, Names()).parse(lines, problems)) == 2
    assert len(problems) == 1


def test_a_later_file_finds_declared_values_by_their_case(load):
    rows = [f"{['AA', 'Aa', 'aa'][k % 3]},{k / 7}" for k in range(20)]
    heading = ["@relation r", "@attribute gene {AA,Aa,aa}", "@attribute y real", "@data"]
    encoding = load("\n".join(heading + rows)).encoding
    features = encode_rows(encoding, {"gene": ["AA", "Aa", "aa"]}).features
    assert_array_equal(features[:, :3], np.eye(3))


@pytest.mark.parametrize("row", ["2031-03-05 {}:17,3", "05.03.2031 {}:17 3:30", "20310305 {}:17,3"])
def test_a_date_and_a_time_are_no_libsvm_pair(row, read):
    header = "time,y" if "," in row else "date time lasted"
    assert [*read([header, *map(row.format, range(10, 24))])] == re.split("[ ,]", header)


@pytest.mark.parametrize("row", ["{},1", '{{"x": {}, "y": 1}}', "{} 1:1"])
def test_data_skip_may_pass_over_many_lines(row, save):
    path = save("\n".join(map(row.format, range(1300))))
    found = cells(read_file(DataSection(source=path, skip=1200), Path(path)))
    assert next(iter(found.values())) == [*range(1200, 1300)]


@pytest.mark.parametrize("second", ["x,z,y", "y,z,x"])
def test_a_header_under_a_header_is_no_row_of_units(tmp_path, second):
    """A restart reads a log's saved header and then its own, and later ones must still count."""
    lines = ["x,z,y"]
    for header in (second, "y,z,x", "x,z,y"):
        spelled = ",".join(f"{{{name}}}" for name in header.split(","))
        lines += [header, *(spelled.format(x=k + 0.5, z=k % 3, y=100 + k) for k in range(30))]
    (path := tmp_path / "log.csv").write_text("\n".join(lines))
    columns = read_source(DataSection(source=str(path))).columns
    assert columns["y"].numbers.tolist() == [*range(100, 130)] * 3
