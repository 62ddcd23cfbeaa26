import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peergrad.agents.spec import ReportSchedule
from peergrad.monitor.scorekeeper import Scorekeeper
from peergrad.protocol.messages import Report


def report(node, round_, estimate=None, state="learning", incarnation=1):
    weights = None if estimate is None else np.array(estimate, dtype=float)
    return Report("run", node, incarnation, state, round_, 0.0, [], np.zeros((0, 7)), weights)


def closed(keeper, now):
    return [(mark, rows[:, 0].tolist()) for mark, _, rows in keeper.complete_rounds(now)]


def test_a_round_is_scored_once_every_node_has_passed_it():
    keeper = Scorekeeper(2, 1, ReportSchedule(100), now=0.0)
    keeper.add(report(0, 1, [1]), 0.0)
    keeper.add(report(0, 2, [2]), 0.0)
    assert closed(keeper, 0.1) == []
    keeper.add(report(1, 1, [5]), 0.1)
    assert closed(keeper, 0.2) == [(1, [1, 5])]


def test_the_first_marks_wait_for_a_node_that_is_still_joining_but_not_for_a_restart():
    for incarnation, marks in ((1, 0), (2, 1)):
        keeper = Scorekeeper(2, 1, ReportSchedule(100), now=0.0)
        keeper.add(report(1, 0, state="joining", incarnation=incarnation), 0.0)
        keeper.add(report(0, 1, [1]), 0.0)
        assert len(closed(keeper, 0.1)) == marks


def test_a_slow_start_counts_against_no_node():
    keeper = Scorekeeper(2, 1, ReportSchedule(100), now=0.0)
    keeper.add(report(0, 1, [1]), 9.0)
    assert closed(keeper, 9.1) == []


def test_a_node_that_falls_silent_is_scored_as_dead():
    keeper = Scorekeeper(2, 1, ReportSchedule(100), now=0.0)
    keeper.add(report(1, 1, [5]), 0.0)
    keeper.add(report(0, 2, [2]), 9.0)
    np.testing.assert_array_equal(closed(keeper, 9.0)[-1][1], [2, np.nan])


def test_a_report_that_cannot_be_this_runs_is_refused():
    keeper = Scorekeeper(2, 1, ReportSchedule(100), now=0.0)
    assert keeper.add(report(0, 1, incarnation=2), 0.0)
    wrong = [report(2, 1), report(-1, 1), report(1, 101), report(1, 1, [1, 2]), report(0, 5)]
    assert not any(keeper.add(each, 0.0) for each in wrong)


@given(st.integers(1, 10**5), st.integers(1, 10**6), st.none() | st.floats(200, 10**4), st.data())
def test_every_node_finds_the_same_marks_wherever_it_starts(rounds, size, pace, data):
    marks = ReportSchedule.of(rounds, size, pace)
    listed = list(marks)
    start = data.draw(st.integers(0, rounds - 1))
    assert listed[-1] == rounds
    assert marks.after(start) == min(mark for mark in listed if mark > start)
    assert marks.at_or_before(start) == max(mark for mark in [0, *listed] if mark <= start)
