import os
import signal

import psutil
from running import events, is_alive, summary, until

from peergrad.experiments.runner import Run
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario
from peergrad.scenario.prepare import prepare

PLUGINS = """
import os, pathlib, signal, time
from peergrad.learning.algorithms.diffusion import Diffusion

class Killed(Diffusion):
    def adapt(self, *arguments):
        os.kill(os.getpid(), signal.SIGKILL)

class Raising(Diffusion):
    def adapt(self, *arguments):
        raise ValueError("\\x1b[31m[bold]no")

class Held(Diffusion):
    def adapt(self, *arguments):
        while pathlib.Path({hold!r}).exists():
            time.sleep(0.01)
        return super().adapt(*arguments)
"""


def plugins(bench):
    (bench.path / "own.py").write_text(PLUGINS.format(hold=str(bench.path / "hold")))
    return bench.path / "own"


def test_rows_are_those_of_single_runs_and_expectations_count(bench):
    vary = ["--vary", "faults.0.probability,graph.nodes=[0,4],[0.5,6]", "--vary", "seed=1..2"]
    assert bench.sweep(*vary, "--set", "expect.messages.lost=< 1") == 3
    rows = bench.rows()
    assert list(rows[0])[:3] == ["faults.0.probability", "graph.nodes", "seed"]
    assert [row["expect"] for row in rows] == ["met"] * 2 + ["missed: messages.lost < 1"] * 2
    assert "[4/4]" in bench.output
    assert (bench.out / "results.png").read_bytes().startswith(b"\x89PNG")
    assert (bench.out / "results.pdf").read_bytes().startswith(b"%PDF")

    last = {"faults.0.probability": 0.5, "graph.nodes": 6, "seed": 2}
    with Run(prepare(load_scenario(bench.scenario, (), last)), RunFolder(bench.path / "r")) as run:
        single = run.execute()
    assert float(rows[3]["excess_risk.mean"]) == single["excess_risk"]["mean"]
    assert float(rows[3]["standard_error.gap_db"]) == single["standard_error"]["gap_db"]


def test_a_cell_that_raises_dies_or_diverges_costs_only_itself(bench):
    own = plugins(bench)
    steps = f"[{own}:Killed,0.1],[{own}:Raising,0.1],[diffusion,1e6],[diffusion,0.1]"
    constant = ["--set", "algorithm.step=constant", "--set", "model.loss=squared"]
    assert bench.sweep("--vary", f"algorithm.name,algorithm.mu={steps}", *constant, "--jobs=1") == 1
    rows = bench.rows()
    assert [row["status"] for row in rows] == ["failed", "failed", "diverged", "finished"]
    assert "Killed" in rows[0]["reason"]
    assert "[bold]no" in rows[1]["reason"]
    assert "own.py, line" in rows[1]["reason"]
    assert "[bold]no" in bench.output
    assert "\x1b" not in bench.output + (bench.out / "results.csv").read_text()


def test_killed_halfway_it_resumes_without_redoing_cells(bench):
    arguments = ("--vary", f"algorithm.name=diffusion,{plugins(bench)}:Held", "--vary", "seed=1,2")
    (bench.path / "hold").touch()
    with bench.started(*arguments, "--jobs=1") as process:
        until(lambda: events(bench.out / "cells/0002", "learning") or process.poll())
        workers = process.children()
        process.kill()
    assert workers
    until(lambda: not any(is_alive(worker.pid) for worker in workers))
    before = bench.finished()
    assert len(before) == 2

    (bench.path / "hold").unlink()
    assert bench.sweep(*arguments) == 0
    assert "2 done already" in bench.output
    assert before.items() < bench.finished().items()
    risks = [row["excess_risk.mean"] for row in bench.rows()]
    assert risks[:2] == risks[2:]  # Held is diffusion


def test_ctrl_c_ends_a_live_cell_with_all_its_processes(bench):
    live = ("--engine=live", "--nodes=2", "--set=trials=1", "--vary=rounds=20,100000000")
    with bench.started(*live) as process:
        until(lambda: events(bench.out / "cells/0001", "learning") or process.poll())
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 130
        assert len(family) > 3
        assert not [member for member in family if is_alive(member.pid)]
        output = process.communicate()[0]
    assert "--resume" in output
    assert "Traceback" not in output
    assert summary(bench.out / "cells/0000")["status"] == "finished"
    assert [row["rounds"] for row in bench.rows()] == ["20"]
