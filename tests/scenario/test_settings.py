"""Lists on a command line, where a shell eats quotes and brackets are a bother."""

import pytest

from peergrad.experiments.sweep.plan import grid
from peergrad.scenario import load_scenario
from peergrad.scenario.keys import get_key

BASE = ["data.source=rows.csv", "model.kind=mlp"]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("data.drop=a,b", ["a", "b"]),
        ("data.drop=[a, b]", ["a", "b"]),
        ("data.drop=a,3", ["a", 3]),
        ("data.drop=speed (m, s),b", ["speed (m, s)", "b"]),
        ('data.drop="a,b"', "a,b"),
        ('data.drop=c,"a,b"', ["c", "a,b"]),
        ("data.drop=a", "a"),
        ("data.missing=NA,-999", ["NA", -999]),
        ("data.classes=low,high", ["low", "high"]),
        ("data.label=last, first", "last, first"),
        ("model.hidden=200", [200]),
        ("model.hidden=200,50", [200, 50]),
        ("model.hidden=[]", []),
        ("model.class_weight=balanced", "balanced"),
    ],
)
def test_a_key_that_takes_a_list_gets_one(setting, value):
    scenario = load_scenario(None, [*BASE, setting])
    assert get_key(scenario.model_dump(), setting.partition("=")[0]) == value


@pytest.mark.parametrize(("text", "nodes"), [("3", [3]), ("mill,dam", ["mill", "dam"])])
def test_so_does_a_fault(text, nodes):
    scenario = load_scenario(None, ["faults.0.kind=crash", f"faults.0.nodes={text}"])
    assert scenario.faults[0].nodes == nodes


def test_and_each_cell_of_a_sweep():
    assert grid(["model.hidden=8,[4,4]"]) == [{"model.hidden": [8]}, {"model.hidden": [4, 4]}]
    assert grid(["data.drop=a,[a,b]"]) == [{"data.drop": "a"}, {"data.drop": ["a", "b"]}]
