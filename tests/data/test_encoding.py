import json
from unicodedata import normalize

import numpy as np
import pytest
from encoded import encode_file
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.reading.rows import parse_cell


def test_a_saved_encoding_encodes_as_training_did(load, save, visits, text):
    data = load(text(visits))
    encoding = Encoding.from_json(json.dumps(data.encoding.to_json(), allow_nan=False))
    assert encoding == data.encoding
    assert encoding.label_names == ["no", "yes"]
    assert encoding.decode(data.source.targets) == [row[-1] for row in visits[1:]]
    for rows, labelled in (
        (visits, True),
        (visits[1:], True),
        ([row[::-1] for row in visits], True),
        ([[*row, "more"] for row in visits], True),
        ([row[:-1] for row in visits], False),
        ([row[:-1] for row in visits[1:]], False),
    ):
        features, targets = encode_file(encoding, save(text(rows, ";"), "new"))
        assert_array_equal(features, data.source.features)
        assert_array_equal(targets, data.source.targets if labelled else None)


def test_one_row_is_enough_to_predict_on(load, save, visits, text):
    data = load(text(visits))
    row = visits[5][:-1]
    for features, _ in (
        encode_file(data.encoding, save(text([row]), "one")),
        encode_rows(data.encoding, [row]),
        encode_rows(data.encoding, [dict(zip(visits[0], row, strict=False))]),
    ):
        assert_allclose(features, data.source.features[4:5])


def test_what_training_never_saw(load, save):
    train, test = "c,y\na,u\nb,v\na,w\n", "c,y\nz,u\nb,new\na,?\n"
    data = load(train, "multiclass", test=save(test, "test"))
    assert data.test.features.tolist() == [[0, 0, 1], [0, 1, 1]]
    assert data.test.targets.tolist() == [0, -1]
    assert_array_equal(encode_file(data.encoding, save(test, "test")).targets, [0, -1, np.nan])
    assert load(train, negative="u", test=save(test, "test")).test.targets.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("test", "cause"),
    [
        ("weight,calls,churn\n1,2,no\n", "lacks columns of the training data: 'city'"),
        ("1,no\n2,yes\n", "has 2 columns"),
        ("1,Oslo,2\n", "lacks the label"),
        ("1,Oslo,2,no\n\n1,Oslo,two,no\n", "line 3: column 'calls' holds 'two'"),
        ("1,Oslo,2,no\n1,Oslo,2,maybe\n", "line 2: the label 'maybe'"),
        ("1 1:2 2:3\n", "is sparse"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(test, cause, load, save, visits, text):
    with pytest.raises(InputError, match=cause):
        load(text(visits), test=save(test, "test"))


@pytest.mark.parametrize(
    "change",
    [
        {"format": 2},
        {"parts": []},
        {"columns": ["weight"]},
        {"mean_square_norm": float("nan")},
        {"label": {"column": "churn", "kind": "binary", "names": ["no"]}},
        {"surprise": 1},
    ],
)
def test_a_damaged_encoding_is_refused(change, load, visits, text):
    with pytest.raises(InputError, match="encoding can't be read"):
        Encoding.from_json(load(text(visits)).encoding.to_json() | change)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_survives_either_decimal_mark(number):
    assert parse_cell(f" {number!r} ") == number
    assert parse_cell(repr(number).replace(".", ","), ",") == number


def test_numbers_as_people_write_them():
    cells = ["$1,234.50", "−2", "12 %", "1 234", "1_000", "1,5", "inf"]
    assert list(map(parse_cell, cells)) == [1234.5, -2, 0.12, 1234, "1_000", "1,5", "inf"]


def test_accents_stored_apart_from_their_letters_make_no_new_name(load, save, visits, text):
    content = text(visits).replace("city", "cité").replace("yes", "sí")
    data = load(content)
    features, targets = encode_file(data.encoding, save(normalize("NFD", content), "new"))
    assert_array_equal(features, data.source.features)
    assert_array_equal(targets, data.source.targets)
