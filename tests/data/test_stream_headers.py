"""A stream's columns are matched by name at each header."""

import numpy as np
import pytest
from encoded import LineEncoder, summarize_lines
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.base.errors import InputError
from peergrad.data.encoding.fitting import fit
from peergrad.data.section import DataSection

SECTION = DataSection(source="private")
NAMES = ["Air temp", "rpm", "site", "failed"]
ROWS = [
    dict(
        zip(NAMES, (20 + k / 4, 900 + k * k, "ab"[k % 2], "ny"[k % 3 == 0]), strict=True), note="x"
    )
    for k in range(60)
]


def log(rows, names=NAMES, separator=",", spell=str):
    body = (separator.join(str(row[name]) for name in names) for row in rows)
    return [separator.join(map(spell, names)), *body]


ENCODING, _ = fit(SECTION, None, summarize_lines(SECTION, log(ROWS)))
CLEAN = LineEncoder(SECTION, ENCODING, log(ROWS)).encode(*log(ROWS))
SECOND_HALVES = {
    "same": log(ROWS[25:]),
    "swapped": log(ROWS[25:], ["rpm", "Air temp", "site", "failed"]),
    "label first": log(ROWS[25:], NAMES[::-1]),
    "one more": log(ROWS[25:], ["note", *NAMES[::-1]]),
    "semicolons": log(ROWS[25:], NAMES[::-1], ";"),
    "quoted capitals": log(ROWS[25:], NAMES[::-1], spell=lambda name: f'"{name.upper()}"'),
}


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize("second", SECOND_HALVES.values(), ids=SECOND_HALVES)
def test_a_later_header_says_where_the_columns_are(second, warm):
    lines = [*log(ROWS[:25]), *second]
    stream = LineEncoder(SECTION, ENCODING, lines if warm else [])
    table = stream.encode(*lines)
    assert_allclose(table.features, CLEAN.features)
    assert_array_equal(table.targets, CLEAN.targets)
    assert (stream.skipped, stream.heading) == (0, second[:1])


@pytest.mark.parametrize("second", SECOND_HALVES.values(), ids=SECOND_HALVES)
def test_the_first_lines_may_span_a_rotation(second):
    statistics = summarize_lines(SECTION, [*log(ROWS[:45]), second[0], *second[21:]])
    assert fit(SECTION, None, statistics)[0] == ENCODING


def test_a_column_that_a_header_lacks_is_missing_with_a_warning(caplog):
    stream = LineEncoder(SECTION, ENCODING, log(ROWS))
    table = stream.encode(*log(ROWS, ["failed", "site", "Air temp"]))
    assert_allclose(table.features[:, 1], 0, atol=1e-12)
    assert_allclose(np.delete(table.features, 1, 1), np.delete(CLEAN.features, 1, 1))
    assert "lacks 'rpm'" in caplog.text
    assert stream.encode(*log(ROWS, ["site", "rpm", "Air temp"])) is None
    assert stream.skipped == len(ROWS)


def test_a_stream_of_other_columns_is_refused():
    with pytest.raises(InputError, match="lacks the columns 'air temp', 'rpm'"):
        LineEncoder(SECTION, ENCODING, ["volts,amps,site,failed", *log(ROWS)[1:]])


def test_values_that_spell_their_columns_make_no_header():
    baskets = ["milk,bread,eggs,y", *["milk,bread,eggs,1", ",bread,,0", "milk,,eggs,0"] * 9]
    section = DataSection(source="private", header=True)
    encoding, _ = fit(section, None, summarize_lines(section, baskets))
    assert len(LineEncoder(section, encoding, baskets).encode(*baskets).targets) == 27


@pytest.mark.parametrize("warm", [True, False])
def test_a_heading_lets_another_encoder_go_on_under_titles(warm):
    section = DataSection(source="private", skip=2)
    lines = ["Plant 7", "exported,by,the,logger", *log(ROWS, NAMES[::-1])]
    first = LineEncoder(section, ENCODING, lines if warm else [])
    assert len(first.encode(*lines[:23]).targets) == 20
    rest = [*first.heading, *lines[23:]]
    assert_allclose(
        LineEncoder(section, ENCODING, rest).encode(*rest).features, CLEAN.features[20:]
    )
