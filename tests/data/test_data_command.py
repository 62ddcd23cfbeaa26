"""`peergrad data`, and the schema that it drafts."""

import json
import tomllib

import numpy as np
import pytest
from encoded import LineEncoder
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from peergrad.base.errors import InputError
from peergrad.cli import app
from peergrad.data.encoding.fitting import fit
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.section import DataSection

HEADER = "row,at,air temp,kind,fan,failed\n"
ROWS = [
    f"{k},2024-05-{1 + k // 4:02} {k % 4 * 6:02}:00,{'' if k % 10 == 0 else k * 7 % 23 - 2.5},"
    f"{('screw', 'vane')[k % 3 == 0]},1,{('no', 'yes')[k % 8 == 0]}\n"
    for k in range(40)
]
LOG = HEADER + "".join(ROWS)


def data(*arguments):
    return CliRunner().invoke(app, ["data", *arguments], color=True)


def test_json_has_each_column_and_the_labels_balance(save):
    report = json.loads(data(save(LOG), "--json").stdout)
    keys = ("type", "missing", "min", "max", "features")
    assert {own["name"]: [own[key] for key in keys] for own in report["columns"]} == {
        "row": ["number", 0, 0, 39, 0],
        "at": ["time", 0, "2024-05-01", "2024-05-10 18:00:00", 4],
        "air temp": ["number", pytest.approx(0.1), -2.5, 19.5, 1],
        "kind": ["category", 0, None, None, 2],
        "fan": ["number", 0, 1, 1, 1],
        "failed": ["category", 0, None, None, 0],
    }
    assert (report["rows"], report["features"], report["problem"]) == (40, 9, None)
    assert report["label"]["classes"] == {"no": 35, "yes": 5}


def test_the_table_says_how_each_is_treated_and_text_stays_text(save):
    output = data(save(LOG.replace("vane", "\x1b[2J")), "--set", "data.drop=fan").stdout
    lines = {line.split()[0]: " ".join(line.split()) for line in output.splitlines() if line}
    assert lines["air"] == "air temp number 10.0% -2.5 to 19.5 standardised"
    assert lines["fan"].endswith("left out, as the scenario asks")
    assert lines["yes"] == "yes 5 12.5% positive"
    assert "\x1b" not in output


def test_the_columns_are_shown_even_if_a_run_would_refuse_them(save):
    result = data(save(LOG), "--label", "fan", "--json")
    report = json.loads(result.stdout)
    assert isinstance(result.exception, InputError)
    assert "only one class" in report["problem"]
    assert len(report["columns"]) == 6


def drafted(path, *flags):
    keys = tomllib.loads(data(path, "--schema", *flags).stdout)["data"]
    return DataSection(source="private", **keys)


@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "none"])
def test_a_draft_encodes_with_no_rows_as_the_sample_would(header, save, load):
    section = drafted(save(header + "".join(ROWS)))
    encoding, _ = fit(section, None, Statistics())
    lines = (header + "".join(ROWS)).splitlines()
    table, sample = LineEncoder(section, encoding).encode(*lines), load("\n".join(lines)).source
    assert_allclose(table.features, sample.features, atol=0.005)
    assert_allclose(table.targets, sample.targets)


def test_a_draft_takes_a_scenarios_keys_and_odd_names(save):
    scenario = save('[data]\nsource = "private"\nendless = true\npositive = "yes"', "fleet.toml")
    quiet = save(LOG.replace("yes", "no").replace("kind", '"k.""i\x9b"'))
    section = drafted(scenario, "--data", quiet)
    assert (section.classes, section.positive) == (["no", "yes"], "yes")
    assert section.schema['k."i\x9b'].values == ["screw", "vane"]


SCHEMA = {
    "rpm": {"type": "number", "min": 0, "max": 3000},
    "kind": {"type": "category", "values": ["screw", "vane"]},
}
DECLARED = DataSection(source="private", label="failed", classes=["no", "yes"], schema=SCHEMA)


def test_a_declared_value_out_of_range_is_missing_and_another_class_is_skipped():
    stream = LineEncoder(DECLARED, fit(DECLARED, None, Statistics())[0])
    rows = ["3000,vane,x,no", "65535,screw,x,yes", ",gear,x,no", "5,vane,x,perhaps"]
    table = stream.encode("rpm,kind,note,failed", *rows)
    assert_allclose(table.features, [[np.sqrt(3), 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]])
    assert (table.targets.tolist(), stream.skipped) == ([-1, 1, -1], 1)


def test_a_file_needs_no_row_of_a_declared_class(load):
    rows = "rpm,kind,failed\n" + "".join(f"{k * k},screw,no\n" for k in range(60))
    dataset = load(rows, label="failed", classes=["no", "yes"], schema=SCHEMA)
    assert dataset.encoding.label.counts == [60, 0]
    assert not any(note.code == "outside-range" for note in dataset.notes)  # 3481 is near 3000
    assert dataset.source.features[:, 0].argmax() == 59


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"type": "number", "min": 0}, "needs min and max"),
        ({"type": "number", "min": 2, "max": 1}, "not below its max"),
        ({"type": "category", "values": ["a", "A"]}, "twice"),
        ({"type": "time", "min": 0}, "takes no min"),
    ],
)
def test_a_bad_declaration_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        DataSection(source="private", schema={"x": column})
