"""A fraction in data.test is the end of rows that are in time order, and random otherwise."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from pydantic import ValidationError

from peergrad.data.loading import from_memory
from peergrad.data.section import DataSection

COUNT = 200
RNG = np.random.default_rng(0)
NOISE, OTHER = RNG.normal(size=(2, COUNT))
MOMENTS = [datetime(2024, 3, 1) + timedelta(hours=5 * k) for k in range(COUNT)]
END = set(range(160, COUNT))
CLOCKS = {
    "text": {"when": [str(at) for at in MOMENTS]},
    "day first": {"when": [f"{at:%d/%m/%Y %H:%M}" for at in MOMENTS]},
    "date and hour apart": {
        "day": [f"{at:%Y-%m-%d}" for at in MOMENTS],
        "clock": [f"{at:%H:%M}" for at in MOMENTS],
    },
    "time of day alone": {"clock": [f"{at:%H:%M}" for at in MOMENTS]},
    "epoch": {"v": [1.7e9 + 60 * k for k in range(COUNT)]},
    "digits": {"v": [int(f"{at:%Y%m%d%H}") for at in MOMENTS]},
    "four columns": {
        u: [getattr(at, u) for at in MOMENTS] for u in ("year", "month", "day", "hour")
    },
    "elapsed": {"time_s": np.cumsum(RNG.random(COUNT))},
    "gaps": {"when": ["" if k % 9 == 4 else str(at) for k, at in enumerate(MOMENTS)]},
}


def held_out(columns, label=NOISE, order=slice(None), **keys):
    """The numbers of the test rows, which a column of their own carries."""
    marks = np.random.default_rng(1).permutation(len(label)) + 0.5
    columns = {"mark": marks, **columns, "y": label}
    columns = {name: np.asarray(values)[order] for name, values in columns.items()}
    section = DataSection(source="memory", test=0.2, standardize=False, **keys)
    dataset = from_memory(section, None, 1, columns)
    return {int(np.argmax(marks == mark)) for mark in dataset.test.features[:, 0]}, dataset


def is_random(rows):
    return len(rows) == 40 and 3 <= len(rows & END) <= 15


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "newest first"])
def test_the_latest_rows_are_held_out(clock, step):
    rows, dataset = held_out(clock, order=slice(None, None, step))
    assert rows == END
    assert "held-out-last" in [note.code for note in dataset.notes]


def test_a_dropped_time_and_a_few_late_rows_leave_the_order():
    order = np.arange(COUNT)
    order[[20, 170]] = 170, 20
    assert held_out(CLOCKS["text"], order=order, drop="when")[0] == END


def test_the_key_decides_if_it_is_given():
    assert is_random(held_out(CLOCKS["text"], holdout="random")[0])
    assert held_out({}, holdout="last")[0] == END
    with pytest.raises(ValidationError, match="a fraction"):
        DataSection(source="log.csv", holdout="last")


def test_sites_one_after_another_give_their_latest_rows():
    when = CLOCKS["text"]["when"][:50] * 4
    assert held_out({"when": when})[0] == {k for k in range(COUNT) if k % 50 >= 40}


@pytest.mark.parametrize("interleaved", [False, True])
def test_each_owner_gives_the_end_of_its_own_rows(interleaved):
    sites = np.repeat(["weir", "dam"], [150, 50])
    when = CLOCKS["text"]["when"][:150] + CLOCKS["text"]["when"][:50]
    order = np.argsort(when, kind="stable") if interleaved else slice(None)
    rows, dataset = held_out({"when": when, "site": sites}, order=order, split="column", by="site")
    assert rows == {*range(120, 150), *range(190, 200)}
    weir, dam = dataset.test_rows_by_node(["weir", "dam"])
    assert dataset.test.targets[weir].tolist() == NOISE[120:150].tolist()
    assert dataset.test.targets[dam].tolist() == NOISE[190:].tolist()


def test_every_owner_keeps_a_row_to_learn_from():
    sites = [f"s{k}" for k in range(30)] + ["large"] * 170
    dataset = held_out({"site": sites}, split="column", by="site")[1]
    assert len(set(dataset.owner_of_row)) == len(dataset.owners) == 31


def test_a_test_file_names_its_owners(load, save):
    test = save("site,x,y\nb,1,10\nnew,2,20\na,3,\na,4,40\n", "test.csv")
    rows = "site,x,y\n" + "".join(f"{'ab'[k % 2]},{k / 7},{k / 3}\n" for k in range(30))
    dataset = load(rows, test=test, split="column", by="site")
    found = [dataset.test.targets[own].tolist() for own in dataset.test_rows_by_node(["a", "b"])]
    assert found == [[40], [10]]


def test_a_log_with_no_times_is_known_by_its_label():
    level = np.cumsum(NOISE)
    assert held_out({"n": np.arange(COUNT)}, level)[0] == END
    assert held_out({}, np.sin(np.arange(COUNT) / 2.1) > 0)[0] == END
    sites = np.repeat(["a", "b"], 100)
    assert held_out({"site": sites}, level)[0] == {*range(80, 100), *range(180, 200)}


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({}, NOISE),
        ({"id": np.arange(COUNT)}, np.sort(NOISE)),
        ({"id": np.arange(COUNT)}, np.sort(NOISE > 0.8)),
        (CLOCKS["text"], np.sort(NOISE > 0.9)),
        ({"size": np.sort(OTHER)}, np.sort(OTHER) + NOISE / 9),
        ({"born": RNG.permutation(CLOCKS["text"]["when"])}, NOISE),
        ({"site": np.repeat([*"abcd"], 50)}, NOISE + np.repeat([0, 9, 3, 6], 50)),
    ],
    ids=["plain", "by amount", "by class", "by class with times", "by a feature", "dates", "sites"],
)
def test_rows_in_no_time_order_give_a_random_part(columns, label):
    assert is_random(held_out(columns, label)[0])
