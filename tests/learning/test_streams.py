from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from peergrad.learning.randomness import Purpose, generator
from peergrad.learning.samples import Feed, GaussianClasses, LinearSignal, Partition, Stream, Table

TABLE = Table(np.arange(2000.0).reshape(1000, 2), np.arange(1000.0))
SOURCES = [GaussianClasses(3, 1.0, drift=0.01), GaussianClasses(5000, 1.0), LinearSignal(), TABLE]


def test_every_part_of_the_key_gives_another_stream():
    keys = [
        (1, 0, Purpose.SAMPLES, 0, 0),
        (2, 0, Purpose.SAMPLES, 0, 0),
        (1, 1, Purpose.SAMPLES, 0, 0),
        (1, 0, Purpose.FAULTS, 0, 0),
        (1, 0, Purpose.SAMPLES, 1, 0),
        (1, 0, Purpose.SAMPLES, 0, 1),
        (1, 0, Purpose.SAMPLES, 0),
    ]
    assert len({generator(*key).random() for key in keys + keys}) == len(keys)


@given(
    source=st.sampled_from(SOURCES),
    steps=st.lists(st.integers(0, 150), min_size=1, max_size=6),
    batch=st.integers(1, 3),
    window=st.integers(1, 5),
)
def test_a_step_sees_its_window_in_any_order_of_reading(source, steps, batch, window):
    partition = Partition(source, 1, 0, 2, batch_size=batch, window=window)
    stream = partition.stream()
    for step in (first + ahead for first in steps for ahead in range(3)):
        expected = partition.feed(1).take(max(0, step + 1 - window) * batch, (step + 1) * batch)
        features, targets = stream.step(step, 1)
        np.testing.assert_array_equal(features, expected.features.reshape(-1, source.dim))
        np.testing.assert_array_equal(targets, expected.targets.ravel())


@pytest.mark.parametrize("size", [1, 7, 300])
def test_a_shard_is_read_in_its_given_order_then_reshuffled_on_each_pass(size):
    shard = np.random.default_rng(0).permutation(1000)[:size]
    passes = Feed(TABLE, 1, 0, 0, shard).take(0, 80 * size).targets.reshape(80, size)
    np.testing.assert_array_equal(passes[0], shard)
    assert (np.sort(passes, axis=1) == np.sort(shard)).all()
    assert size == 1 or len(np.unique(passes, axis=0)) > 75
    # An agent holds its shard as a table of its own, and must draw the same rows.
    own = Feed(TABLE.subset(shard), 1, 0, 0).take(0, 80 * size).targets
    np.testing.assert_array_equal(own.ravel(), passes.ravel())


def test_sparse_and_dense_tables_give_the_same_samples():
    sparse = Table(csr_array(TABLE.features), TABLE.targets)
    taken = [Feed(table, 1, 0, 0).take(990, 1100).features for table in (TABLE, sparse)]
    np.testing.assert_array_equal(*taken)
    assert sparse.mean_square_norm == pytest.approx((TABLE.features**2).sum(axis=1).mean())


@pytest.mark.parametrize(
    "source", [GaussianClasses(4, 1.5, 2.0), LinearSignal(), LinearSignal(regressors="poster")]
)
def test_mean_square_norm_is_that_of_the_samples(source):
    features = Feed(source, 1, 0, 0).take(0, 10_000).features
    assert (features**2).sum() / 10_000 == pytest.approx(source.mean_square_norm, rel=0.03)


def test_the_sorted_split_gives_each_node_one_label():
    targets = Partition(GaussianClasses(2, 1.0, positive_nodes=2), 1, 0, 3, batch_size=50).stream()
    assert targets.step(0).targets.mean(axis=1).tolist() == [1, 1, -1]


def test_drift_turns_the_first_axis_towards_the_last():
    still = GaussianClasses(3, 1.0)
    turning = replace(still, drift=np.pi / 200)
    before, after = (Feed(source, 1, 0, 0).take(100, 101) for source in (still, turning))
    x, y, z = before.features[0, 0]
    np.testing.assert_allclose(after.features[0, 0], [-z, y, x])


def test_shares_make_all_rows_count_alike():
    even, uneven = np.array_split(np.arange(10), 3), np.split(np.arange(12), [2, 4])
    assert Partition(TABLE, 1, 0, 3, even).shares.tolist() == [1, 1, 1]
    assert Partition(TABLE, 1, 0, 3, uneven).shares.tolist() == [0.5, 0.5, 2]


@pytest.mark.parametrize(
    "source",
    [
        GaussianClasses(200, 1.5),
        GaussianClasses(3, 1.0, offset=2.0, positive_nodes=2, drift=0.01),
        LinearSignal(drift=0.01),
        LinearSignal(regressors="poster"),
    ],
)
@pytest.mark.parametrize(("batch", "window"), [(1, 1), (5, 3)])
def test_a_stream_of_many_nodes_holds_each_one_s_samples(source, batch, window):
    feeds = [Feed(source, 7, trial, node) for trial in range(9) for node in range(5)]
    stream = Stream(feeds, batch, window)
    for step in (0, 1, 12, 13, 100, 30):  # across blocks, and into the middle of one
        features, targets = stream.step(step)
        for place, feed in enumerate(feeds):
            own = feed.take(max(step + 1 - window, 0) * batch, (step + 1) * batch)
            assert np.array_equal(features[place], own.features.reshape(-1, source.dim))
            assert np.array_equal(targets[place], own.targets.ravel())
