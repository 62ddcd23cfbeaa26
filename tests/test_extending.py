"""A new algorithm and a new data format each take one new file, here in a copy of the source."""

import json
import tomllib

import pytest

ALGORITHM = """
from dataclasses import dataclass

import numpy as np

from peergrad.learning.algorithms.base import Algorithm, Traits


@dataclass(frozen=True)
class Bounded(Algorithm):
    reach: float | None = None

    name = "bounded"
    traits = Traits("horizon", lambda model: {"reach": model.rho}, ball_key="reach")

    def adapt(self, node, links, tick):
        w = node.w - tick.mu * tick.gradient(node.w)
        node.w = w / np.maximum(np.linalg.norm(w, axis=-1, keepdims=True) / self.reach, 1)

    def combine(self, node, links, inbox, tick):
        node.w = links.mix(node.w, inbox.w, inbox.heard)
"""

FORMAT = """
import ast

from peergrad.data.reading.formats.base import DataFormat
from peergrad.data.reading.memory import read_memory


class Literals(DataFormat):
    name = "literals"

    def recognises(self, file):
        return file.first_lines[0].startswith("(")

    def read(self, file):
        return read_memory([ast.literal_eval(line) for line in file.lines()], origin=file.origin)
"""


def test_a_new_algorithm_is_found_with_its_traits(run_with):
    folder = run_with(
        "learning/algorithms/bounded.py",
        ALGORITHM,
        "algorithm.name=bounded",
        "model.rho=0.125",
        "data.dim=5",
    )
    keys = tomllib.loads((folder / "scenario.toml").read_text())["algorithm"]
    assert (keys["name"], keys["step"], keys["reach"]) == ("bounded", "horizon", 0.125)
    warnings = json.loads((folder / "summary.json").read_text())["warnings"]
    assert "optimum-out-of-reach" in [each["code"] for each in warnings]


@pytest.mark.parametrize("settings", [(), ("data.format=literals",)], ids=["recognised", "named"])
def test_a_new_data_format_is_read(run_with, tmp_path, settings):
    rows = [(i % 10, "yes" if i % 10 > 4 else "no") for i in range(80)]
    (tmp_path / "log").write_text("".join(repr(row) + "\n" for row in rows))
    folder = run_with("data/reading/formats/literals.py", FORMAT, "data.source=log", *settings)
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["data"]["rows"], summary["train"]["accuracy"]) == (80, 1)
