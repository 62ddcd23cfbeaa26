"""A request is encoded as a file of the same rows is, whether they come singly or together."""

import json
import time

import numpy as np
import pytest
from encoded import encode_file
from numpy.testing import assert_allclose

from peergrad.base.errors import InputError
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.loading import load_data
from peergrad.data.reading.formats.json_lines import DECODER
from peergrad.data.section import DataSection
from peergrad.fleet.serving.answers import answer
from peergrad.fleet.serving.health import STALE_S, Health, ServedModel
from peergrad.fleet.serving.rows import encode_request
from peergrad.learning.model import LinearModel
from peergrad.results.saved_model import as_they_are

SCHEMA = {
    "heat": {"type": "number", "min": -300, "max": 90},
    "pump.kind": {"type": "category", "values": ["vane", "Gear", 7]},
    "at": {"type": "time"},
}


def sent(encoding, rows):
    features, refusals = encode_request(encoding, None, DECODER.decode(json.dumps(rows)))
    assert not refusals
    return features if isinstance(features, np.ndarray) else features.toarray()


def as_file(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def pumps(count, heats=(), kinds=()):
    random = np.random.default_rng(count)

    def pick(*values):
        return values[random.integers(len(values))]

    return [
        {
            "heat": pick(round(random.normal(60, 9), 2), *heats),
            "pump": {"kind": pick("vane", "Gear", 7, *kinds)},
            "at": f"2031-01-{1 + k % 28:02}T{k % 24:02}:30:00",
            "failed": pick("yes", "no"),
        }
        for k in range(count)
    ]


@pytest.mark.parametrize("keys", [{}, {"schema": SCHEMA, "label": "failed"}, {"intercept": False}])
def test_odd_values_are_encoded_as_in_a_file(tmp_path, keys):
    source = as_file(tmp_path / "old.jsonl", pumps(60))
    encoding = load_data(
        DataSection(source=source, missing=[-200, "off"], **keys), None, 1
    ).encoding
    heats = (None, -200, "off", "NA", "61.5", "1,200", "-", 65535, 0, float("nan"), "#DIV/0!")
    rows = pumps(200, heats, (None, "GEAR ", 7.0, "7", "screw", True, "off", "ｖａｎｅ"))
    rows[5]["pump"], rows[6]["at"], rows[7]["HEAT"] = None, None, rows[7].pop("heat")
    refusals = encode_request(encoding, None, DECODER.decode(json.dumps(rows)))[1]
    assert {*refusals.values()} == {"there is no value in 'heat', 'pump.kind'"}
    assert all(rows[at]["pump"] in (None, {"kind": None}, {"kind": "off"}) for at in refusals)
    rows = [row for at, row in enumerate(rows) if at not in refusals]
    expected = encode_file(encoding, as_file(tmp_path / "new.jsonl", rows)).features
    assert_allclose(sent(encoding, rows), expected, atol=1e-12)
    assert_allclose([sent(encoding, [row])[0] for row in rows], expected, atol=1e-12)
    request = DECODER.decode(json.dumps([rows[0], rows[1] | {"at": "soon"}, rows[2]]))
    features, refusals = encode_request(encoding, None, request)
    assert_allclose(features, expected[[0, 2]], atol=1e-12)
    assert refusals == {1: "column 'at' holds 'soon', which is not a time, as in 2031-01-31T12:00"}


def test_a_time_in_several_columns_needs_them_all(tmp_path):
    rows = [
        {"year": 2031, "month": 1, "day": 1 + k // 24, "hour": k % 24, "heat": k % 7, "use": k / 3}
        for k in range(240)
    ]
    encoding = load_data(DataSection(source=as_file(tmp_path / "a.jsonl", rows)), None, 1).encoding
    assert any(name.endswith(":sin") for name in encoding.feature_names)
    assert_allclose(sent(encoding, rows), encode_file(encoding, tmp_path / "a.jsonl").features)
    del rows[0]["hour"]
    with pytest.raises(InputError, match="lacks a value or null for 'hour'"):
        sent(encoding, rows)


def test_columns_with_no_header_go_by_position(tmp_path):
    (path := tmp_path / "old.csv").write_text(
        "".join(f"{k % 7},{k % 5}.5,{k % 2}\n" for k in range(30))
    )
    encoding = load_data(DataSection(source=str(path)), None, 1).encoding
    expected = encode_rows(encoding, [[3, 1.5]] * 20).features
    for count in (1, 20):
        assert_allclose(sent(encoding, [{"1": 1.5, "0": 3}] * count), expected[:count])


def test_a_row_that_the_model_gives_no_number_for_is_refused_alone():
    model = LinearModel("squared", 0.0, 2)
    served = ServedModel(as_they_are(model), None, model, np.array([1e300, -1e300]))
    rows = [{"0": None, "1": None}, {"0": 1e10, "1": 1e10}, {"0": 0, "1": 0}]
    with np.errstate(all="ignore"):
        empty, failed, good = answer(served, json.dumps(rows).encode(), None)
    assert empty == {"error": "The request, row 1: there is no value in '0', '1'."}
    assert failed == {"error": "The request, row 2: the model gives no number for it."}
    assert good == {"prediction": 0.0}


def test_old_news_of_an_agent_is_no_sign_of_health():
    assert "The agent is not responding." not in Health().problems
    assert "The agent is not responding." in Health(made_at=time.monotonic() - 2 * STALE_S).problems


def test_sparse_rows_go_by_index(tmp_path):
    (path := tmp_path / "old.svm").write_text("1 1:2 3:4\n-1 2:1 3:1\n" * 10)
    encoding = load_data(DataSection(source=str(path)), None, 1).encoding
    assert_allclose(
        sent(encoding, [{"3": 4, "1": 2}]), encode_file(encoding, path).features[:1].toarray()
    )
    with pytest.raises(InputError, match="'heat' must be an index"):
        sent(encoding, [{"heat": 1}])


def test_an_image_is_an_array(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 4, 4), dtype=np.uint8)
    np.savez(path := tmp_path / "old.npz", x=images, y=np.arange(20) % 2)
    encoding = load_data(DataSection(source=str(path)), None, 1).encoding
    expected = encode_file(encoding, path).features
    assert_allclose(sent(encoding, [{"image": image.tolist()} for image in images]), expected)
    for bad in ({}, {"image": [[1], [2, 3]]}, {"image": [None] * 16}, {"image": 3}, {"image": [1]}):
        with pytest.raises(InputError, match="image"):
            sent(encoding, [bad])
