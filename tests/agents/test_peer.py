from hypothesis import given
from hypothesis import strategies as st

from peergrad.agents.peer import MAX_GAPS, Peer
from peergrad.protocol.frames import Estimate

serials = st.lists(st.integers(1, 40), max_size=80)


def estimate(serial):
    return Estimate(1, 1, 1, serial, serial, [], None, [])


def a_peer(capacity=100):
    return Peer(1, 0, "ipc://a", None, capacity)


@given(serials)
def test_only_the_first_copy_is_new_in_any_order(arrivals):
    peer, arrivals = a_peer(), [1, *arrivals]
    for place, serial in enumerate(arrivals):
        assert peer.is_new(estimate(serial)) == (serial not in arrivals[:place])
    assert peer.lost == max(arrivals) - len(set(arrivals))


def test_the_memory_of_gaps_is_bounded():
    peer = a_peer()
    for serial in (10**15, *range(10**15, 10**15 + 100_000, 1000)):
        peer.is_new(estimate(serial))
        assert len(peer.gaps) <= 2 * MAX_GAPS


@given(st.dictionaries(st.integers(1, 40), st.integers(0, 10)))
def test_each_turn_gets_the_newest_that_is_due_and_never_an_older_one(delays):
    peer, used = a_peer(), 0
    for serial, delay in delays.items():
        peer.keep(estimate(serial), serial + delay)
    for turn in range(1, 51):
        newest = max((own for own, delay in delays.items() if own + delay <= turn), default=0)
        taken = peer.take(turn)
        assert (taken and taken.serial) == (newest if newest > used else None)
        used = newest
    assert not peer.waiting


def test_a_full_queue_lets_go_of_the_oldest():
    peer = a_peer(capacity=4)
    for serial in range(1, 100):
        peer.keep(estimate(serial), serial)
    assert [due for due, _ in peer.waiting] == [96, 97, 98, 99]
