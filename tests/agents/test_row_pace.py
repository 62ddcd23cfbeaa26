"""Silence is judged by a stream's own pace."""

import numpy as np
import pytest

from peergrad.agents.row_pace import RowPace

HOUR = 3600.0


def alarms(pace, waits):
    count = 0
    for wait_s in waits:
        count += wait_s > pace.patience_s
        pace.waited(wait_s)
    return count


@pytest.mark.parametrize(
    ("waits", "expected"),
    [
        ([HOUR] * 100, 0),
        ([300] + [HOUR] * 100, 0),  # it was started just before the hour
        ([HOUR, *[0.05] * 30] * 100, 0),  # each hour's rows come as a burst
        ([*[60] * 480, 16 * HOUR] * 30, 1),  # a shop: only its first night is a surprise
        ([24 * HOUR] * 100, 1),
        ([0.1] * 100 + [61], 1),
        ([HOUR] * 100 + [4 * HOUR], 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_a_silence_that_the_stream_never_has_is_an_alarm(waits, expected):
    assert alarms(RowPace(), waits) == expected


def test_rows_at_random_times_seldom_raise_an_alarm():
    assert alarms(RowPace(), np.random.default_rng(0).exponential(600, 10_000)) < 100


def test_an_outage_is_forgotten():
    assert alarms(pace := RowPace(), [1.0] * 100 + [HOUR] + [1.0] * 8 * 3600) == 1
    assert pace.patience_s == 60
