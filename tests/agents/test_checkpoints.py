import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrad.agents import checkpoints
from peergrad.base.errors import InputError, RunError
from peergrad.deploy.checkpoint_sets import from_format_1
from peergrad.protocol.messages import Snapshot

STATE = {"node.w": np.array([0.1, -2.0]), "link.flows": np.array(7.0)}
SNAPSHOT = Snapshot(3, 2, 100, 99, 1.5, np.array([1, 4]), np.array([5, 6, 7]), STATE)
ENTRIES = {"3/counts": [2, 100, 99], "3/seconds": 1.5, "3/peers": [1, 4], "3/tally": [5, 6, 7]}
ENTRIES |= {f"3/{name}": value for name, value in STATE.items()}


@pytest.fixture
def path(tmp_path):
    checkpoints.save(tmp_path / "saved.npz", {"round": 100}, ENTRIES)
    return tmp_path / "saved.npz"


def test_a_snapshot_comes_back_as_it_was(path):
    meta, arrays = checkpoints.load(path)
    assert meta == {"format": 1, "round": 100}
    np.testing.assert_equal(vars(from_format_1(arrays)[3]), vars(SNAPSHOT))


def test_no_damaged_byte_gives_another_state(path):
    whole, expected = path.read_bytes(), checkpoints.load(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = checkpoints.load(path)
        except InputError as error:
            assert "damaged" in str(error)  # noqa: PT017 (some bytes, such as dates, don't matter)
        else:
            np.testing.assert_equal(loaded, expected)


@given(share=st.floats(0, 0.99))
def test_a_file_that_is_cut_short_is_named(path, share):
    whole, short = path.read_bytes(), path.with_name("short.npz")
    short.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=r"short\.npz is damaged"):
        checkpoints.load(short)


def test_a_newer_format_is_refused(path):
    checkpoints.save(path, {"format": checkpoints.FORMAT + 1}, {})
    with pytest.raises(InputError, match="newer peergrad"):
        checkpoints.load(path)


def test_a_pickle_is_never_loaded(path):
    checkpoints.save(path, {}, {"0/node.w": np.array([{}])})
    with pytest.raises(InputError, match="damaged"):
        checkpoints.load(path)


def test_a_full_disk_leaves_the_old_file_whole(path):
    whole = path.read_bytes()
    path.with_name(".saved.npz.part").symlink_to("/dev/full")
    with pytest.raises(RunError, match="No space left"):
        checkpoints.save(path, {}, ENTRIES)
    assert path.read_bytes() == whole
    assert [*path.parent.iterdir()] == [path]
