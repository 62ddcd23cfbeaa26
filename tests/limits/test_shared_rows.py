"""The processes of a live run read one copy of a large table."""

import os
import sys

import numpy as np
import pytest
from running import estimates, run_here

from peergrad.base.mapped import mapped
from peergrad.data import dataset
from peergrad.deploy.supervisors import Host
from peergrad.learning.samples import Table
from peergrad.protocol.packing import MalformedError, pack, pack_parts, unpack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each gets a copy")
ROWS = np.arange(60_000.0).reshape(600, 100)


def test_a_mapped_table_is_named_only_to_those_who_ask_for_that():
    table = Table(mapped(ROWS, np.float32), np.ones(600))
    named = b"".join(pack_parts(table, shared=True))
    assert len(named) < 6000 < table.features.nbytes < len(pack(table))
    features = unpack(named, Table, shared=True).features
    assert np.array_equal(features, ROWS)
    assert not features.flags.writeable
    with pytest.raises(MalformedError):
        unpack(named, Table)


def test_a_part_of_it_is_copied():
    part = Table(mapped(ROWS, np.float64)[3:5], np.ones(2))
    assert np.array_equal(
        unpack(b"".join(pack_parts(part, shared=True)), Table).features, ROWS[3:5]
    )


def test_its_file_goes_with_its_last_use():
    rows = mapped(ROWS, np.float64)
    descriptor, rows = rows.base.descriptor, rows[0]
    os.fstat(descriptor)
    del rows
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(descriptor)


def test_no_process_is_sent_rows_and_the_run_is_the_same(tmp_path, monkeypatch):
    keys = {"data__source": "digits", "data__batch_size": 8, "graph__nodes": 2, "rounds": 20}
    keys |= {"model__kind": "mlp", "model__hidden": [2], "data__test": 0.3}
    sizes, send = [], Host.send

    def measuring(host, *messages):
        sizes.extend(sum(map(len, pack_parts(each, host.local))) for each in messages)
        send(host, *messages)

    monkeypatch.setattr(Host, "send", measuring)
    monkeypatch.setattr(dataset, "MAPPED_FROM_BYTES", 0)
    live, sim = (run_here(tmp_path / e, engine=e, **keys) for e in ("live", "sim"))
    assert max(sizes) < 50_000  # the rows of one node take 300 kB
    np.testing.assert_array_equal(estimates(tmp_path / "live"), estimates(tmp_path / "sim"))
    assert live["test"]["accuracy"] == sim["test"]["accuracy"]
    assert not live["messages"]["lost"]
