import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peergrad.monitor.totals import HELD, Clocks, Spool


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2 * HELD)), max_size=12))
def test_nodes_that_share_a_spool_get_their_own_clocks_back_as_do_earlier_copies(additions):
    spool, random = Spool(), np.random.default_rng(0)
    nodes, plain, copies = [Clocks(spool), Clocks(spool)], [[], []], []
    for node, count in additions:
        copies.append((nodes[node].copy(), [*plain[node]]))
        nodes[node].extend(clocks := random.random(count))
        plain[node] += clocks.tolist()
    for clocks, expected in (*zip(nodes, plain, strict=True), *copies):
        assert np.asarray(clocks).tolist() == expected
        assert bool(clocks) == bool(expected)
