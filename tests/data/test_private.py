import json
from pathlib import Path

import numpy as np
import pytest
from encoded import LineEncoder, summarize_lines
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from peergrad.base.errors import InputError
from peergrad.data.encoding.encoder import encode_labelled
from peergrad.data.encoding.fitting import fit
from peergrad.data.encoding.merging import merge
from peergrad.data.encoding.statistics import Statistics, summarize
from peergrad.data.loading import read_own
from peergrad.data.reading.memory import read_memory
from peergrad.data.section import DataSection

SECTION = DataSection(source="private")


@pytest.fixture
def statistics(save):
    def statistics(content, section=SECTION):
        mine = summarize(section, read_own(section, Path(save(content, "share")))[0])
        return Statistics.from_json(json.dumps(mine.to_json(), allow_nan=False))

    return statistics


def test_nodes_with_one_class_each_derive_the_pooled_encoding(statistics, load, save, visits, text):
    shares = {
        label: text([visits[0], *(row for row in visits if row[-1] == label)])
        for label in ("yes", "no")
    }
    parts = {node: statistics(share) for node, share in shares.items()} | {"idle": Statistics()}
    encoding, _ = fit(SECTION, "binary", merge(parts))
    assert encoding == fit(SECTION, "binary", merge(dict(reversed(parts.items()))))[0]
    pooled = load(text(visits)).source
    mine = encode_labelled(encoding, read_own(SECTION, Path(save(shares["no"])))[0], [])
    assert_allclose(mine.features, pooled.features[pooled.targets < 0], atol=1e-12)
    assert encoding.mean_square_norm == pytest.approx(pooled.mean_square_norm)


@given(st.lists(st.integers(-50, 50), min_size=4, max_size=30), st.data())
def test_merged_moments_are_those_of_the_pooled_rows_even_far_from_zero(values, data):
    cut = data.draw(st.integers(1, len(values) - 1))
    rows = np.c_[1e9 + np.array(values), np.arange(len(values))]
    parts = {"a": rows[:cut], "b": rows[cut:]}
    merged = merge({node: summarize(SECTION, read_memory(part)) for node, part in parts.items()})
    assert merged.columns["0"].mean == pytest.approx(1e9 + np.mean(values), abs=1e-6)
    assert merged.columns["0"].squares == pytest.approx(np.var(values) * len(values), rel=1e-5)


def test_sparse_shares_merge(statistics):
    parts = {"a": statistics("1 1:2\n1 1:-4\n"), "b": statistics("0 1:1 3:5\n")}
    encoding, _ = fit(SECTION, None, merge(parts))
    assert encoding.mean_square_norm == pytest.approx((1 / 4 + 1 + 1 / 16 + 1) / 3 + 1)
    stream = LineEncoder(SECTION, encoding)
    table = stream.encode("1 1:2 3:5", "1 3:1 1:1", "0 2:7")
    assert table.features.toarray().tolist() == [[0.5, 0, 1, 1], [0, 7, 0, 1]]
    assert stream.skipped == 1


def test_measurements_and_names_stay_on_their_host(statistics):
    rows = "".join(f"person{i},{1000.5 + i * i},{i % 2}\n" for i in range(100))
    sent = json.dumps(statistics("name,pay,y\n" + rows).to_json())
    assert "person" not in sent
    assert "1000.5" not in sent


@pytest.mark.parametrize(
    ("other", "cause"),
    [("a,c,y\n1,2,u\n", "'b', 'c'"), ("1,2,u\n", "header"), ("1 1:2\n", "formats")],
)
def test_other_columns_are_refused_by_node(other, cause, statistics):
    with pytest.raises(InputError, match=f"node 1 differ from those of node 0: .*{cause}"):
        merge({"node 0": statistics("a,b,y\n1,2,u\n"), "node 1": statistics(other)})


def test_the_scenario_fixes_the_columns(statistics):
    section = DataSection(source="private", columns=["a", "b", "y"])
    shares = {"bare": "1,2,u\n", "shuffled": "y,more,B,a\nv,0,4,3\n"}
    merged = merge({node: statistics(share, section) for node, share in shares.items()})
    assert [merged.columns[name].mean for name in "ab"] == [2, 3]
    with pytest.raises(InputError, match=r"2 columns, but data\.columns names 3"):
        statistics("1,u\n", section)


@pytest.mark.parametrize("change", [{"rows": -1}, {"rows": 1}, {"label": "z"}, {"format": 9}])
def test_damaged_statistics_are_refused(change, statistics):
    with pytest.raises(InputError, match="statistics can't be read"):
        Statistics.from_json(statistics("a,y\n1,u\n2,v\n").to_json() | change)


@pytest.mark.parametrize("warm", [True, False])
def test_a_stream_skips_and_counts_bad_rows(warm, load, visits, text):
    bad = ["1,Oslo\n", "x,Oslo,3,no\n", '1,"Oslo,3,no\n', "1e300,Oslo,3,no\n", "1,Oslo,3,\n"]
    lines = text(visits).splitlines(keepends=True)
    lines[20:20] = [*bad, "\n"]
    encoding, _ = fit(SECTION, None, summarize_lines(SECTION, lines))
    stream = LineEncoder(SECTION, encoding, lines if warm else [])
    tables = [table for line in [*lines, "1,Oslo,3,maybe"] if (table := stream.encode(line))]
    clean = load(text(visits)).source
    assert_allclose(np.vstack([table.features for table in tables]), clean.features)
    assert_array_equal(np.hstack([table.targets for table in tables]), clean.targets)
    assert (stream.skipped, stream.last_problem) == (6, "column 'churn' holds 'maybe'")


@given(st.lists(st.text('01.,e-"ab\r\0 :#', max_size=12), max_size=6), st.booleans())
def test_no_line_stops_a_stream(lines, warm):
    first = ["1,2,a", "3,4,b", "5,5,a"]
    encoding, _ = fit(SECTION, None, summarize_lines(SECTION, first))
    stream = LineEncoder(SECTION, encoding, first if warm else [])
    table = stream.encode(*lines, *first)
    assert np.isfinite(table.features).all()
    assert table.targets[-3:].tolist() == [-1, 1, -1]


@pytest.mark.parametrize(
    "keys",
    [{"positive": "yes", "negative": "no"}, {"positive": "yes"}, {"classes": ["no", "yes"]}],
    ids=["both", "one", "classes"],
)
def test_a_class_that_the_scenario_names_need_not_be_among_the_first_lines(keys):
    section = DataSection(source="private", **keys)
    first = ["heat,failed", *(f"{k * 7 % 11},no" for k in range(50))]
    encoding, _ = fit(section, None, summarize_lines(section, first))
    assert LineEncoder(section, encoding, first).encode("3,yes", "4,no").targets.tolist() == [1, -1]
