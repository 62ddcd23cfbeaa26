"""In async mode, a node keeps to the pace of its links."""

import pytest
from simulating import simulate, small_trial

RATE = {"kind": "rate", "limit": "100kbit"}


def outcome(*faults):
    """The messages sent, and the largest difference between two nodes' weights."""
    result, _ = simulate(small_trial(*faults, mode="async", rounds=300))
    spread = (result.estimates.max(axis=0) - result.estimates.min(axis=0)).max()
    return result.traffic["sent"], spread


def test_a_rate_limit_slows_the_nodes_and_costs_them_nothing_else():
    (sent, spread), (free_sent, free_spread) = outcome(RATE), outcome()
    assert sent == pytest.approx(free_sent, rel=0.05)
    assert spread < 3 * free_spread


def test_one_thin_link_holds_no_node_back():
    trial = small_trial(RATE | {"links": [[0, 1]]}, mode="async", rounds=300)
    counts = simulate(trial)[0].consumed.counts
    assert counts.min() > 0.9 * counts.max()
