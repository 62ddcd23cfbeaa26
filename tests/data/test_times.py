"""Times give cyclic features, and a counter of rows gives none."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.encoder import encode_rows

MOMENTS = [datetime(2024, 5, 1, 6) + timedelta(minutes=450 * k) for k in range(90)]


def table(name, cells):
    rows = (f'"{cell}",{k * 7 % 11},{k * k % 13}.5\n' for k, cell in enumerate(cells))
    return f"{name},wind,demand\n" + "".join(rows)


def epoch(moment):
    return int(moment.replace(tzinfo=UTC).timestamp())


SPELLINGS = {
    "iso": ("time", datetime.isoformat),
    "zone": ("time", lambda at: f"{at.isoformat()}+02:00"),
    "day first": ("when", lambda at: f"{at:%d/%m/%Y %H:%M}"),
    "month first": ("when", lambda at: f"{at:%m/%d/%Y %I:%M %p}"),
    "dots": ("Zeit", lambda at: f"{at:%d.%m.%Y %H:%M:%S}"),
    "web log": ("when", lambda at: f"{at:%d/%b/%Y:%H:%M:%S} +0000"),
    "words": ("when", lambda at: f"{at:%a, %B %d, %Y %H:%M}"),
    "epoch": ("x", epoch),
    "milliseconds": ("createdAt", lambda at: 1000 * epoch(at)),
    "digits": ("date", lambda at: f"{at:%Y%m%d%H%M%S}"),
    "spreadsheet": ("stamp", lambda at: (at - datetime(1899, 12, 30)) / timedelta(days=1)),
}


@pytest.mark.parametrize(("name", "spell"), SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_time_of_day_and_the_day_of_the_week(name, spell, load):
    dataset = load(table(name, map(spell, MOMENTS)))
    assert dataset.encoding.parts[0].cycles == ["day", "week"]
    day = 2 * np.pi * np.array([at.hour / 24 + at.minute / 1440 for at in MOMENTS])
    week = (
        2 * np.pi * np.array([at.weekday() - 3 for at in MOMENTS]) / 7
    )  # 1970 began on a Thursday
    waves = [np.sin(day), np.cos(day), np.sin(week), np.cos(week)]
    assert_allclose(dataset.source.features[:, :4].T, waves, atol=1e-6)


def test_the_time_of_year_needs_a_year(load):
    def cycles(days):
        dates = (f"{MOMENTS[0] + timedelta(days=days * k // 90):%Y-%m-%d}" for k in range(90))
        return load(table("date", dates)).encoding.parts[0].cycles

    assert (cycles(200), cycles(400)) == (["week"], ["week", "year"])


def test_a_date_that_could_be_either_needs_the_key(load):
    dates = table("date", (f"{1 + k % 12:02}/{3 + k // 30:02}/2024" for k in range(90)))
    with pytest.raises(InputError, match=r'(?s)01/03/2024.*data.date_order = "day" or "month"'):
        load(dates)
    for order, iso in (("day", "2024-04-02"), ("month", "2024-02-04")):
        encoding = Encoding.from_json(load(dates, date_order=order).encoding.model_dump_json())
        short, long = (encode_rows(encoding, [{"date": d, "wind": 1}]) for d in ("02/04/2024", iso))
        assert_allclose(short.features, long.features)


@pytest.mark.parametrize(
    ("name", "cells", "note"),
    [
        ("No", range(1, 91), "counting the rows"),
        ("n", [k for k in range(100) if k % 10], "counting the rows"),
        ("elapsed", np.arange(90) * 0.25, "counting the rows"),
        ("unix_time", range(1_700_000_000, 1_700_054_000, 600), "times that span no whole day"),
    ],
)
def test_what_only_follows_the_order_of_the_rows_is_left_out(name, cells, note, load):
    dataset = load(table(name, cells))
    assert dataset.encoding.feature_names == ["wind", "intercept"]
    assert note in dataset.notes[2].text
    assert load(table(name, cells), numeric=name).encoding.feature_names[0] == name


def test_large_measurements_are_no_times(load):
    sizes = np.random.default_rng(0).integers(10**9, 2 * 10**9, 90)
    assert load(table("bytes", sizes)).encoding.feature_names[0] == "bytes"
