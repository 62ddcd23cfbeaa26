"""A run goes on only with the inputs that it began with."""

import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from running import is_alive, launched, peergrad_here, until
from scipy import sparse

from peergrad.api import InputError, run

SCENARIO = """
rounds = 30
regret = "off"
[data]
source = "train.csv"
test = "test.csv"
[graph]
file = "links.edges"
weights = "weights.txt"
[algorithm]
initial = "start.txt"
"""
FILES = {
    "train.csv": "a,b,y\n" + "".join(f"{k**2 % 23},{k * k % 7},{k % 5 + 0.5}\n" for k in range(20)),
    "test.csv": "a,b,y\n1,2,3.5\n4,5,1.5\n",
    "links.edges": "0 1\n1 2\n",
    "weights.txt": "0.75 0.25 0\n0.25 0.5 0.25\n0 0.25 0.75\n",
    "start.txt": "0 0 1\n",
    "plan.toml": SCENARIO,
}
# Each keeps every count and shape. The first keeps each column's statistics too.
CHANGES = {
    "the training rows": ("train.csv", "0,0,0.5\n1,1,1.5\n", "0,0,1.5\n1,1,0.5\n"),
    "the test rows": ("test.csv", "3.5", "2.5"),
    "the graph's nodes or edges": ("links.edges", "1 2\n", "1 2\n0 2\n"),
    "the graph's weights": ("weights.txt", "0.75 0.25 0\n0.25 0.5", "0.5 0.5 0\n0.5 0.25"),
    "the initial estimates": ("start.txt", "1", "2"),
}
ROWS = np.random.default_rng(0).normal(size=(30, 3))
QUICK = {"engine": "batch", "rounds": 10, "regret": "off", "quiet": True, "out": "out"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def change(name, old, new):
    assert old in FILES[name]
    Path(name).write_text(FILES[name].replace(old, new))


def unfinish(result):
    """As if it had been killed just before its end."""
    estimates = result.estimates
    for name in ("summary.json", "model.json", "estimates.npz"):
        (result.folder / name).unlink()
    return estimates


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("engine", ["live", "sim", "batch"])
def test_each_changed_file_is_named_and_the_folder_is_left_as_it_was(engine):
    expected = unfinish(run("plan.toml", engine=engine, out="out", quiet=True))
    before = contents("out")
    for words, (name, old, new) in CHANGES.items():
        change(name, old, new)
        with pytest.raises(InputError, match=rf"{words} \(.*{name}\) have changed"):
            run(resume="out", quiet=True)
        assert contents("out") == before
        Path(name).write_text(FILES[name])
    change("train.csv", ",", ";")  # the same rows, spelled otherwise
    np.testing.assert_allclose(run(resume="out", quiet=True).estimates, expected, atol=1e-12)


def test_the_command_refuses_a_killed_run_whose_data_has_changed():
    with launched("out", "plan.toml", "--rounds", 10**6, "--set", "pace=200") as killed:
        killed.wait_for("learning")
    until(lambda: not any(map(is_alive, killed.pids())))
    change(*CHANGES["the training rows"])
    done = peergrad_here("run", "--resume", "out")
    assert done.returncode == 2
    assert "train.csv) have changed" in done.stderr


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array])
def test_rows_from_python_must_be_given_again_as_they_were(form):
    given = {"rows": form(ROWS), "targets": ROWS[:, 0], "test": (form(ROWS[:5]), ROWS[:5, 0])}
    expected = unfinish(run(**given, **QUICK))
    for words, other in (
        ("training", {"rows": form(ROWS[::-1])}),
        ("training", {"targets": ROWS[:, 1]}),
        ("test", {"test": (form(ROWS[5:10]), ROWS[:5, 0])}),
    ):
        with pytest.raises(InputError, match=rf"the {words} rows \(given from Python\)"):
            run(resume="out", quiet=True, **given | other)
    assert np.array_equal(run(resume="out", quiet=True, **given).estimates, expected)


@pytest.mark.parametrize(
    "graph",
    [
        nx.grid_2d_graph(2, 3),
        nx.path_graph([10, 2, 7, 1]),
        nx.star_graph(["b", "a", "10", "9"]),
        {"kind": "random", "nodes": 6},
    ],
)
def test_an_unchanged_graph_is_known_again(graph):
    expected = unfinish(run(rows=ROWS, graph=graph, **QUICK))
    assert np.array_equal(run(resume="out", rows=ROWS, quiet=True).estimates, expected)


def test_a_folder_with_no_digests_gets_them_when_it_is_resumed():
    folder = run("plan.toml", engine="batch", out="out", quiet=True).folder
    (folder / "digests.json").unlink()
    (folder / "summary.json").write_text(json.dumps({"status": "interrupted"}))
    unfinish(run(resume="out", quiet=True))
    change(*CHANGES["the test rows"])
    with pytest.raises(InputError, match="the test rows"):
        run(resume="out", quiet=True)


def test_a_sweep_names_each_changed_file():
    first = peergrad_here("sweep", "plan.toml", "--engine=batch", "--vary=seed=1,2", "--out=out")
    assert first.returncode == 0, first.stderr
    shutil.rmtree("out/cells/0001")
    for name, old, new in CHANGES.values():
        change(name, old, new)
        done = peergrad_here("sweep", "--resume", "out")
        assert done.returncode == 2
        assert f"{name} has changed" in done.stderr
        Path(name).write_text(FILES[name])
