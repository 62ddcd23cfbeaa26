"""A well-known code far from its column is missing, in training and in every later row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.data.encoding import Encoding
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.encoding.missing import codes_of, judge_codes
from peergrad.data.loading import from_memory
from peergrad.data.section import DataSection

COUNT = 300
RNG = np.random.default_rng(0)
HEAT = RNG.normal(5, 6, COUNT).round()
RAIN = RNG.gamma(2, 20, COUNT).round()
DRAIN = (HEAT + RAIN / 9).round(1)


def loaded(keys=None, **columns):
    columns = {"heat": HEAT, "rain": RAIN, "drain": DRAIN} | columns
    return from_memory(DataSection(source="memory", label="drain", **keys or {}), None, 1, columns)


def spoiled(values, code, every=20):
    return np.where(np.arange(len(values)) % every == 1, code, values)


def said(dataset, code):
    return [note for note in dataset.notes if note.code == code]


def encoded(dataset, heat, rain):
    stored = Encoding.from_json(dataset.encoding.model_dump_json())
    return encode_rows(stored, [[heat, rain]]).features[0, :2]


@pytest.mark.parametrize("code", [-999, -9999, -200, 999.9, 9999, 77777, 65535, -32768])
@pytest.mark.parametrize("every", [2, 20, COUNT])
def test_a_code_gives_what_an_empty_cell_gives(code, every):
    found = loaded(heat=spoiled(HEAT, code, every), drain=spoiled(DRAIN, -999, 50))
    gaps = loaded(heat=spoiled(HEAT, np.nan, every), drain=spoiled(DRAIN, np.nan, 50))
    assert_array_equal(found.source.features, gaps.source.features)
    assert_array_equal(found.source.targets, gaps.source.targets)
    assert "heat" in said(found, "missing-code")[0].fields["columns"]
    assert not any(note.is_warning for note in found.notes)
    assert encoded(found, code, 1)[0] == 0


def test_a_code_is_missing_only_in_its_own_column():
    depth = spoiled(RNG.integers(-1500, 0, COUNT), -999)
    found = loaded(rain=spoiled(RAIN, -999), heat=depth)
    assert found.encoding.reading.missing_in == {"rain": ["-999"]}
    heat, rain = encoded(found, -999, -999)
    assert (heat, rain) == (pytest.approx((-999 - depth.mean()) / depth.std()), 0)


@pytest.mark.parametrize(
    "keys", [{"missing": {"rain": []}}, {"missing": []}, {"numeric": "rain"}, {"tokens": True}]
)
def test_a_code_can_be_kept(keys):
    found = loaded(keys, rain=spoiled(RAIN, 9999))
    assert found.source.features[:, 1].argmax() == 1
    assert not said(found, "missing-code") + said(found, "possible-code")
    assert encoded(found, 1, 999999)[1] > 100


def test_a_doubtful_code_is_listed_for_one_column():
    rain = spoiled(RAIN, -1)
    [warning] = said(loaded(rain=rain), "possible-code")
    assert warning.is_warning
    assert "data.missing = { rain = [-1] }" in warning.text

    worded = [*map(str, rain[:-1]), "Offline"]
    found = loaded({"missing": {"Rain": [-1, "offline"]}}, rain=worded)
    gaps = loaded(rain=np.r_[spoiled(RAIN, np.nan)[:-1], np.nan])
    assert (HEAT == -1).any()
    assert_array_equal(found.source.features, gaps.source.features)
    assert_allclose(encoded(found, -1, -1), [(-1 - HEAT.mean()) / HEAT.std(), 0])


def test_a_code_that_training_never_saw_is_missing_too():
    clean = loaded()
    assert encoded(clean, -999, 65535).tolist() == [0, 0]
    assert encoded(clean, -998, 65534).all()
    assert {-999, 65535} <= {*codes_of(clean.encoding)["rain"]}


def test_the_cap_of_a_long_tail_is_a_value():
    gains = np.zeros(3000)
    gains[::12], gains[5:40:12], gains[7] = RNG.integers(100, 15_000, 250), 99999, 41_000
    found = loaded(heat=gains, rain=np.tile(RAIN, 10), drain=np.tile(DRAIN, 10))
    assert [note.is_warning for note in said(found, "possible-code")] == [False]
    assert encoded(found, 99999, 1)[0] == found.source.features[:, 0].max() > 20


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        ([9, 19, 29, 49, 99], []),
        ([99, 199, 499, 999], []),
        ([0] * 60 + [3, 5, 255], []),
        ([0, 255], []),
        ([-1, 0, 1], []),
        ([*range(0, 995, 7), 999], []),
        ([*range(-95, -40), -99], []),
        ([1, 2, 3, 4, 5, 99], [99]),
        ([*range(0, 360, 10), 999], [999]),
        ([*range(40), -999, 9999], [-999, 9999]),
    ],
)
def test_prices_pixels_and_levels_are_told_from_codes(values, missing):
    judged = judge_codes(np.tile(np.array(values, float), 20))
    assert [code for code in judged if judged[code] == "missing"] == missing


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from([1, 30, 100, 1000, 30_000]), st.integers(-2, 2))
def test_whole_measurements_hold_no_code(seed, scale, centre):
    rng = np.random.default_rng(seed)
    for values in (rng.normal(centre, 1, 400), rng.lognormal(0, 1, 400), rng.random(400)):
        assert "missing" not in judge_codes((scale * values).round()).values()


def test_numbered_categories_get_a_note():
    store, size = RNG.integers(100, 140, (2, COUNT))
    found = loaded(store=store, size=size, floor=RNG.integers(0, 6, COUNT), on=size % 2)
    [note] = said(found, "few-whole-values")
    assert note.fields["columns"] == ["store", "floor"]
    assert "data.categorical" in note.text
