"""A time in digits, or in several columns, is encoded as the same time in text would be."""

import tomllib
from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.drafting import draft_schema
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.encoding.fitting import fit
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.loading import read_source
from peergrad.data.report import report
from peergrad.data.section import DataSection


def log(names, pattern, hours=7, count=90):
    moments = [datetime(2023, 12, 20) + timedelta(hours=hours * k) for k in range(count)]
    rows = (f"{at:{pattern}},{k * k % 17 / 4},{k * 7 % 23 / 8}" for k, at in enumerate(moments))
    return "\n".join([f"{names},wind,heat", *rows])


@pytest.mark.parametrize(
    ("names", "pattern", "text", "hours"),
    [
        ("v", "%Y%m%d", "%Y-%m-%d", 120),
        ("v", "%Y%m%d%H", "%Y-%m-%d %H:%M", 7),
        ("v", "%Y%m%d%H%M", "%Y-%m-%d %H:%M", 7.25),
        ("year,month,day", "%Y,%m,%d", "%Y-%m-%d", 120),
        ("Year,Month,Day,Hour", "%Y,%m,%d,%H", "%Y-%m-%d %H:%M", 7),
        ("YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M", "%Y-%m-%d %H:%M", 7.25),
        ("hour", "%H", "%H:%M", 7),
    ],
)
def test_other_spellings_of_a_time(names, pattern, text, hours, load):
    written = log(names, pattern, hours)
    found, wanted = load(written), load(log("v", text, hours))
    assert_allclose(found.source.features, wanted.source.features, atol=1e-9)
    stored = Encoding.from_json(found.encoding.model_dump_json())
    one = encode_rows(stored, [written.split("\n")[9].split(",")[:-1]]).features
    assert_allclose(one[0], wanted.source.features[8], atol=1e-9)


def test_seconds_that_look_like_an_hour_stay_seconds(load):
    seconds = 2022050100 + 3600 * np.arange(90)
    found = load("ts,y\n" + "".join(f"{at},{at % 7 / 3}\n" for at in seconds))
    day = 2 * np.pi * (seconds[0] % 86400) / 86400
    assert_allclose(encode_rows(found.encoding, [[seconds[0]]]).features[0, 0], np.sin(day))


def test_columns_that_spell_no_time_stay_numbers(load):
    assert load(log("hour", "%d")).encoding.feature_names[0] == "hour"
    split = log("year,month,day", "%Y,%m,%d")
    assert load(split, numeric="month").encoding.feature_names[:3] == ["year", "month", "day"]


def test_a_later_row_needs_every_column_of_its_time(load):
    encoding = load(log("year,month,day,hour", "%Y,%m,%d,%H")).encoding
    with pytest.raises(InputError, match="lacks columns of the training data: 'hour'"):
        encode_rows(encoding, {"year": [2024], "month": [1], "day": [2], "wind": [1]})
    with pytest.raises(InputError, match="not a time"):
        encode_rows(encoding, [[2024, 13, 2, 0, 1]])


def test_a_drafted_schema_keeps_the_columns_together(save):
    section = DataSection(source=save(log("year,month,day,hour", "%Y,%m,%d,%H")))
    drafted = tomllib.loads(draft_schema(section, None, read_source(section)))["data"]
    encoding, _ = fit(DataSection(source="private", **drafted), None, Statistics())
    row = {"year": 2024, "month": 1, "day": 2, "hour": 6, "wind": 1}
    assert_allclose(encode_rows(encoding, [row]).features[0, :2], [1, 0], atol=1e-9)


def test_a_refused_label_leaves_the_other_columns_described_truly(save):
    lines = log("v", "%Y-%m-%d %H:%M").split("\n")
    rows = [lines[0] + ",state", lines[1] + ",reset", *(line + "," for line in lines[2:])]
    section = DataSection(source=save("\n".join(rows)))
    found, _ = report(section, None, 1, read_source(section))
    assert "only one class" in found["problem"]
    treatments = [column["treatment"] for column in found["columns"]]
    assert treatments == ["time of day, day of week", "standardised", "standardised", "the label"]


def test_a_spreadsheets_day_numbers_in_order_are_times(load):
    rows = log("time", "%Y-%m-%d %H:%M", hours=6).split("\n")
    days = [f"{45280 + k / 4},{row.partition(',')[2]}" for k, row in enumerate(rows[1:])]
    found = load("\n".join([rows[0], *days]))
    assert_allclose(found.source.features, load("\n".join(rows)).source.features, atol=1e-9)
