import numpy as np
import pytest
from typer.testing import CliRunner

from peergrad.api import InputError, open_run, run
from peergrad.cli import app
from peergrad.experiments.carrying_on import carry_on, resumed_scenario
from peergrad.learning.learner import Learner
from peergrad.results.folder import RunFolder
from peergrad.results.summary import flat

SMALL = {"graph": {"nodes": 3}, "data": {"dim": 3}, "model": {"rho": 0.1}, "quiet": True}
LOSS = [{"kind": "loss", "probability": 0.3, "burst": 2}]
DELAY = [{"kind": "delay", "min": 0, "max": 3}]
CRASH = [{"kind": "crash", "nodes": [1], "start": 20, "end": 40}]


@pytest.fixture
def steps(monkeypatch):
    """The rounds that this process has stepped through."""
    taken, adapt = set(), Learner.adapt

    def noting(self, tick):
        if len(self.links.weight):  # the baselines, which have no links, are replayed from round 1
            taken.add(tick.round)
        adapt(self, tick)

    monkeypatch.setattr(Learner, "adapt", noting)
    return taken


def assert_alike(carried, unbroken):
    np.testing.assert_allclose(carried.estimates, unbroken.estimates, rtol=1e-12, atol=1e-15)
    for key in ("round", "trials", "excess_risk", "gain_db", "gap_db"):
        found, wanted = (flat({key: each.summary[key]}) for each in (carried, unbroken))
        for name, value in wanted.items():
            assert found[name] == (value and pytest.approx(value, rel=1e-9))
    for key in ("sent", "lost"):
        assert carried.summary["messages"][key] == unbroken.summary["messages"][key]
    curves = [
        each.metrics.query("metric in ('excess_risk', 'expected_regret') and node.isna()")
        .set_index(["trial", "learner", "metric", "round"])["value"]
        .sort_index()
        for each in (carried, unbroken)
    ]
    assert curves[0].index.is_unique
    if any(event["event"] == "listening" for event in carried.events) and len(curves[0]) < len(
        curves[1]
    ):
        # A live monitor may miss a report, and the expected regret then bridges the gap.
        curves[1] = curves[1][curves[0].index].drop("expected_regret", level="metric")
        assert len(curves[1]) > 200
    np.testing.assert_allclose(curves[0][curves[1].index], curves[1], rtol=1e-8)


@pytest.mark.parametrize("engine", ["live", "sim", "batch"])
def test_a_run_goes_on_from_its_last_round_as_if_unbroken(tmp_path, engine, steps):
    keys = SMALL | {"engine": engine, "faults": LOSS, "trials": 1 if engine == "live" else 2}
    short = run(rounds=33, out=tmp_path / "a", **keys).summary
    steps.clear()
    carried = run(resume=tmp_path / "a", rounds=70, quiet=True)
    if engine == "live":
        assert [e["round"] for e in carried.events if e["event"] == "resumed-run"] == [33]
    else:
        assert steps == set(range(34, 71))
    assert_alike(carried, run(rounds=70, out=tmp_path / "b", **keys | {"engine": "batch"}))
    assert open_run(tmp_path / "a/earlier/round-33").summary == short
    assert {path.stem[-8:] for path in (tmp_path / "a/checkpoints").iterdir()} == {"round-70"}
    for axis in ("value", "seconds"):
        sent = carried.metrics.query("metric == 'bytes' and trial == 0")[axis]
        assert sent.is_monotonic_increasing


def test_its_bytes_are_those_of_the_unbroken_run(tmp_path):
    """A frame's header grows with its serial number."""
    keys = {"engine": "sim", "graph": {"nodes": 2}, "data": {"dim": 2}, "quiet": True}
    keys |= {"regret": "off", "baselines": False}
    run(rounds=200, out=tmp_path / "a", **keys)
    carried, unbroken = (
        run(resume=tmp_path / "a", rounds=300, quiet=True),
        run(rounds=300, out=tmp_path / "b", **keys),
    )
    assert carried.summary["messages"]["bytes"] == unbroken.summary["messages"]["bytes"]


@pytest.mark.parametrize(
    "keys",
    [
        {"engine": "sim", "faults": DELAY},
        {"engine": "batch", "faults": CRASH},
        {"engine": "sim", "mode": "async"},
        {"engine": "batch", "algorithm": {"step": "horizon"}},
        {"engine": "batch", "checkpoint": 0},
        {"engine": "batch", "model": "mlp", "algorithm": {"step": "auto"}},
        {"engine": "sim", "model": "mlp", "algorithm": {"step": "auto"}},
        {"engine": "sim", "algorithm": {"local_steps": 4}},
    ],
)
def test_so_it_does_where_a_state_would_not_be_enough(tmp_path, keys):
    run(rounds=30, out=tmp_path / "a", **SMALL | keys)
    done = CliRunner().invoke(app, ["run", "--resume", str(tmp_path / "a"), "--rounds", "60"])
    assert done.exit_code == 0, done.output
    assert ("starts again at round 0" in done.output) != ("local_steps" in str(keys))
    assert_alike(open_run(tmp_path / "a"), run(rounds=60, out=tmp_path / "b", **SMALL | keys))


def test_a_kill_while_the_folder_is_turned_loses_nothing(tmp_path, monkeypatch):
    before = run(rounds=30, out=tmp_path, engine="sim", **SMALL).estimates
    folder = RunFolder(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_text", lambda *_: None)
        carry_on(folder, resumed_scenario(folder, 60))
    np.testing.assert_array_equal(run(resume=tmp_path, quiet=True).estimates, before)


def test_an_earlier_round_is_refused_and_nothing_changes(tmp_path):
    summary = run(rounds=30, out=tmp_path, engine="batch", **SMALL).summary
    with pytest.raises(InputError, match="has reached round 30"):
        run(resume=tmp_path, rounds=20)
    with pytest.raises(InputError, match="no scenario or key but rounds"):
        run(resume=tmp_path, rounds=60, seed=3)
    assert run(resume=tmp_path, rounds=30).summary == summary
