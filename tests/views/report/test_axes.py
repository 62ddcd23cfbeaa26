"""The bytes and seconds of metrics.csv, and curves against them."""

import numpy as np
import pytest
from running import peergrad_here, run_here, summary
from simulating import SMALL

from peergrad.base.errors import InputError
from peergrad.results.folder import RunFolder
from peergrad.views.figures.comparison import View
from peergrad.views.figures.run import plot_runs
from peergrad.views.results import RunCurves, read_runs

LOSS = {"kind": "loss", "probability": 0.3}


def curves_of(out, **keys):
    run_here(out, **SMALL | keys)
    return RunCurves(RunFolder(out))


def test_every_engine_counts_bytes_and_keeps_the_time(tmp_path):
    keys = {"faults": [LOSS], "algorithm__local_steps": 2, "rounds": 60}
    runs = {e: curves_of(tmp_path / e, engine=e, **keys) for e in ("batch", "sim", "live")}
    for engine, curves in runs.items():
        sent = curves.of("nodes", "bytes")["mean"]
        total = summary(tmp_path / engine)["messages"]["bytes"]
        sent = sent.tail(1) if engine == "live" else sent  # its monitor may miss a report
        assert sent.tolist() == [total * (round_ // 2) / 30 for round_ in sent.index]
        assert (np.diff(curves.placed([2, 30, 60], "seconds")) > 0).all()
    assert runs["batch"].placed([60], "seconds") == pytest.approx(30 * 0.4e-3)
    assert runs["sim"].placed([60], "seconds") == pytest.approx(30 * 0.4e-3, rel=0.25)


def test_bytes_outlast_crashes_and_restarts(tmp_path):
    faults = [
        {"kind": "crash", "nodes": [1], "start": 20, "end": 40},
        {"kind": "crash", "nodes": [2], "start": 70},
    ]
    sent = curves_of(tmp_path, engine="sim", faults=faults).of("nodes", "bytes")["mean"]
    assert sent.is_monotonic_increasing
    assert sent.iloc[-1] == summary(tmp_path)["messages"]["bytes"]


def test_curves_are_drawn_against_bytes_under_the_users_names(tmp_path):
    runs = {
        wire: curves_of(tmp_path / wire, engine="batch", algorithm__wire=wire, trials=2)
        for wire in ("float64", "float32")
    }
    view = View(axis="bytes", names={"excess_risk": "Suboptimality"})
    (axes,) = plot_runs(runs, "excess_risk", view=view).axes
    totals = [summary(tmp_path / wire)["messages"]["bytes"] / 2 for wire in runs]
    assert [line.get_xdata()[-1] for line in axes.lines[:2]] == totals
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("bytes sent", "Suboptimality")

    folders = [tmp_path / wire for wire in runs]
    refused = peergrad_here("report", *folders, "--label", "only one")
    assert "for each of these 2, in order: float64; float32" in refused.stderr
    peergrad_here("report", folders[0], "--x", "seconds", "--label", "<wide>")
    assert "&lt;wide&gt;" in (folders[0] / "report.html").read_text()
    assert (folders[0] / "figures/excess_risk-by-seconds.pdf").exists()


def test_cells_are_named_by_their_values_and_old_ones_have_no_bytes(request):
    cells = request.config.rootpath / "tests/released/stored/sweep/cells"
    runs = read_runs([cells / "0000", cells / "0001"])
    assert [run.label for run in runs] == ["seed 1", "seed 2"]
    with pytest.raises(InputError, match="has no bytes to draw against"):
        runs[0].curves.placed([1], "bytes")
