"""`run` and `Result`, as a script or a notebook uses them."""

import inspect
import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import running
from scipy import sparse

from peergrad import api
from peergrad.api import InputError, RunError, open_run, run

QUICK = {"engine": "batch", "rounds": 300, "regret": "off", "quiet": True}


def test_the_import_loads_only_what_a_plugin_needs():
    code = (
        "import sys, numpy.random; before = set(sys.modules)\n"
        "from peergrad.api import Algorithm, Loss, pick\n"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {".".join(name.split(".")[:2]) for name in loaded}
    foreign = {name for name in packages if name.split(".")[0] not in sys.stdlib_module_names}
    assert {name for name in foreign if not name.startswith("numpy")} == {
        *("peergrad", "peergrad.api", "peergrad.base", "peergrad.learning")
    }


def test_every_public_name_exists_and_is_documented(repository):
    page = (repository / "docs/python.md").read_text()
    assert [name for name in api.__all__ if not re.search(rf"`{name}[`(]", page)] == []
    assert all(getattr(api, name) for name in api.__all__)
    assert not hasattr(api, "walk")
    members = [name for kind in (api.Result, api.Agent) for name in vars(kind) if name[0] != "_"]
    arguments = [*inspect.signature(run).parameters, *inspect.signature(api.Agent).parameters]
    assert [name for name in members + arguments if not re.search(rf"`(await )?{name}", page)] == []


def test_numbered_classes_are_pointed_out(capsys):
    keys = {"rows": np.tile(np.eye(3), (4, 1)), "targets": [0, 1, 2] * 4, **QUICK, "quiet": False}
    assert run(**keys).classes == []
    assert (
        '3 whole values: if they are classes, set model.loss = "softmax"' in capsys.readouterr().out
    )
    assert run(loss="softmax", **keys).classes == [0, 1, 2]


def test_arrays_reach_the_ridge_solution():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 3))
    targets = rows @ [1.0, -2.0, 0.5] + rng.normal(0, 0.1, 400)
    plain = {"standardize": False, "intercept": False}
    result = run(rows=rows, targets=targets, data=plain, model={"rho": 0.1}, **QUICK)
    ridge = np.linalg.solve(rows.T @ rows / 400 + 0.1 * np.eye(3), rows.T @ targets / 400)
    assert result.estimates.shape == (1, 8, 3)
    assert np.abs(result.estimates - ridge).max() < 0.03
    assert result.predict(rows, node=2) == pytest.approx(rows @ result.estimates[0, 2])
    assert result.score(rows, targets, node=2) == pytest.approx(result.summary["train"]["nodes"][2])


def test_a_frame_learns_what_its_file_does(pumps, capsys):
    pumps.to_csv("pumps.csv", index=False)
    shuffled = pumps[["failed", "site", "heat", "kind"]]
    result = run(rows=shuffled, targets="failed", test=0.25, **QUICK | {"quiet": False})
    assert "positive 'Yes'" in capsys.readouterr().out
    assert result.estimates == pytest.approx(run(data="pumps.csv", test=0.25, **QUICK).estimates)
    assert result.classes == ["No", "Yes"]
    assert result.features[-4:] == ["heat", "kind=screw", "kind=vane", "intercept"]
    assert np.mean(result.predict(pumps.drop(columns="failed")) == pumps["failed"]) > 0.9
    assert list(result.predict([{"kind": "vane", "heat": 75, "site": "new"}])) == ["Yes"]


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], [False, True], [0.5, 2.5], ["a", "b"]])
def test_labels_come_back_as_they_were_given(labels):
    rows = sparse.csr_array(np.tile(np.eye(2), (20, 1)))
    targets = np.tile(labels, 20)
    result = run(rows=rows, targets=targets, test=(rows[:4], targets[:4]), **QUICK)
    predicted = result.predict(rows)
    assert predicted.dtype.kind == targets.dtype.kind
    assert np.array_equal(predicted, targets)
    assert result.summary["test"]["accuracy"] == 1


def test_a_path_a_mapping_and_keywords_say_the_same():
    Path("s.toml").write_text('seed = 4\n[graph]\nkind = "star"\n[data]\ndim = 3\n')
    keys = {"model": {"rho": 0.01}, "algorithm": {"step": "auto"}, **QUICK}
    expected = run("s.toml", **keys).estimates
    mapping = {"seed": 4, "graph": {"kind": "star"}, "data": {"dim": 3}}
    assert np.array_equal(run(mapping, **keys).estimates, expected)
    assert np.array_equal(run(seed=4, graph="star", data={"dim": 3}, **keys).estimates, expected)


def test_a_stored_run_has_its_table_plot_and_expectations():
    expect = {"gain_db": "> 100", "status": "== finished"}
    graph = nx.path_graph(["NA", "=b", "c"])
    made = run(graph=graph, data={"dim": 3}, expect=expect, out="here", **QUICK)
    result = open_run("here")
    assert (result.summary, result.missed) == (made.summary, ["gain_db"])
    last = result.metrics.query("round == 300 and metric == 'excess_risk' and learner == 'nodes'")
    by_node = last.dropna(subset="node").set_index("node")["value"]
    assert list(by_node[result.nodes]) == pytest.approx(result.summary["excess_risk"]["nodes"])
    figure = result.plot()
    assert len(figure.axes[0].lines) >= 3
    assert figure._repr_png_().startswith(b"\x89PNG")  # what a notebook shows
    assert result.events[-1]["event"] == "ended"


@pytest.mark.parametrize(
    "graph",
    [
        nx.grid_2d_graph(2, 3),
        nx.Graph([(30, 4), (4, -7), (-7, 12)]),
        nx.star_graph(["z <&>", " Zürich", "10", "a\nb"]),
        nx.random_geometric_graph(6, 0.8, seed=1),
    ],
)
def test_the_folder_keeps_a_given_graph(graph):
    first = run(graph=graph, data={"dim": 3}, out="first", **QUICK | {"rounds": 20})
    nodes, estimates = first.nodes, first.estimates
    shutil.move("first", "moved")
    again = run("moved/scenario.toml", quiet=True)
    assert again.nodes == nodes
    assert np.array_equal(again.estimates, estimates)
    network = json.loads((again.folder / "network.json").read_text())
    assert network == json.loads(Path("moved/network.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"round": 5}, "rounds"),
        ({"data": np.ones((9, 2))}, "rows="),
        ({"scenario": np.ones((9, 2))}, "rows="),
        ({"rows": "a.csv"}, "data="),
        ({"targets": [1, 2]}, "rows="),
        ({"rows": np.eye(9), "targets": [1, 2]}, "one label for each row"),
        ({"graph": [(0, 1)]}, "networkx"),
        ({"graph": nx.Graph([(0, 1), (2, 3)])}, "not connected"),
        ({"loss": len}, "subclass of peergrad.api.Loss"),
        ({"resume": "there", "seed": 5}, "no scenario or key"),
    ],
)
def test_bad_input_leaves_nothing(arguments, message):
    with pytest.raises(InputError, match=message):
        run(**arguments)
    assert not list(Path().iterdir())


def test_divergence_is_an_error_that_names_the_folder():
    with pytest.raises(RunError, match=r"(?s)diverged.*wild"):
        run(loss="squared", algorithm={"step": "constant", "mu": 9.0}, out="wild", **QUICK)
    assert open_run("wild").summary["status"] == "diverged"
    with pytest.raises(InputError, match="never overwritten"):
        run(out="wild")


async def test_the_engines_agree_under_a_running_loop_and_in_a_thread(pumps):
    keys = {"rows": pumps, "graph": {"nodes": 3}, **QUICK, "rounds": 50}
    live = run(**keys | {"engine": "live"})
    with ThreadPoolExecutor() as pool:
        simulated = pool.submit(run, **keys | {"engine": "sim"}).result()
    assert live.estimates == pytest.approx(simulated.estimates, abs=1e-12)


INTERRUPTED_SCRIPT = """
import asyncio, numpy as np
from peergrad.api import InputError, open_run, run

print("started")
rows = np.random.default_rng(0).normal(size=(90, 3))
keys = {"graph": {"nodes": 3}, "rounds": 600, "pace": 200, "checkpoint": 50, "regret": "off"}

async def cell():
    try:
        run(rows=rows, out="out", quiet=True, **keys)
    except KeyboardInterrupt as interrupt:
        print(interrupt)

asyncio.run(cell())
print(open_run("out").summary["status"])
try:
    run(resume="out", rows=rows[1:], quiet=True)
except InputError as error:
    print(error)
resumed = run(resume="out", rows=rows, quiet=True).estimates
print(np.allclose(resumed, run(rows=rows, engine="batch", quiet=True, **keys).estimates))
"""


def test_an_unguarded_script_is_interrupted_cleanly_and_resumes():
    Path("script.py").write_text(INTERRUPTED_SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            script = running.Launched(process, "out")
            script.wait_for("checkpoint")
            process.send_signal(signal.SIGINT)
            lines = process.communicate(timeout=200)[0].splitlines()
        finally:
            process.kill()
    assert lines == [
        "started",
        "What the run had learned is in out",
        "interrupted",
        "Cannot resume out: the training rows (given from Python) have changed since it began.",
        "Give it the same ones again, or start a new run.",
        "True",
    ]
    assert not any(map(running.is_alive, script.pids()))
