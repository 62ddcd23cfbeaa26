"""The commands and the code of the tutorial and the Python pages, as a reader would paste them."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import running


@pytest.fixture
def blocks(repository):
    def blocks(page, language):
        text = (repository / "docs" / page).read_text()
        return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)

    return blocks


def output_of(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.mark.timeout(900)
def test_the_tutorial(blocks):
    printed = [output_of("bash", "-euc", block) for block in blocks("tutorial.md", "sh")]
    assert printed[-1] == blocks("tutorial.md", "text")[-1]

    calm, storm = running.summary("runs/calm"), running.summary("runs/storm")
    assert min(calm["test"]["accuracy"], storm["test"]["accuracy"]) > 0.8
    assert (calm["nodes"]["dead"], storm["nodes"]["dead"]) == ([], ["dam"])
    assert [event["node"] for event in running.events("runs/storm", "died")] == ["dam"]
    assert storm["messages"]["lost"] > 0.25 * storm["messages"]["sent"]
    assert np.isnan(running.estimates("runs/storm")[0, storm["nodes"]["names"].index("dam")]).all()
    with Path("runs/rules/results.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 2
    assert "quarry" in Path("runs/calm/report.html").read_text()


def run_as_a_script(blocks):
    Path("page.py").write_text("\n\n".join(blocks))
    return output_of(sys.executable, "-W", "error::UserWarning", "page.py").splitlines()


def test_the_python_page(blocks):
    *_, scored, embedded = run_as_a_script(blocks("python.md", "python"))
    accuracy, labels = scored.split(maxsplit=1)
    assert (float(accuracy) > 0.9, labels) == (True, "[0 0 0]")
    assert embedded == "wet {'roof': False}"
    assert Path("wine.png").read_bytes().startswith(b"\x89PNG")


def test_the_page_on_extending(blocks):
    assert float(run_as_a_script(blocks("extending.md", "python"))[-1]) > 0.95
