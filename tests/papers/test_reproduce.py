"""`peergrad reproduce`, at sizes too small for the claims to mean much."""

import json
import math
import signal
import subprocess
from urllib.error import URLError

import numpy as np
import pytest
from running import PEERGRAD, estimates, events, summary, until
from sklearn.utils import Bunch
from typer.testing import CliRunner

from peergrad.base.errors import InputError
from peergrad.cli import app
from peergrad.experiments.reproduce import Claim, drls, kdd, poster
from peergrad.experiments.runner import Run
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario
from peergrad.scenario.prepare import prepare
from peergrad.views import figures

TINY = ("--set", "rounds=20", "--set", "trials=2")


@pytest.fixture(autouse=True)
def _coarse_figures(monkeypatch):
    monkeypatch.setattr(figures, "PNG_DPI", 30)


@pytest.fixture
def _twenty_nodes(monkeypatch):
    monkeypatch.setattr(poster, "NODES", 20)
    for experiment in (drls, kdd):
        monkeypatch.setitem(experiment.SETTING, "graph.nodes", 20)


def reproduce(*arguments):
    result = CliRunner().invoke(app, ["reproduce", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def numbers(out):
    return json.loads((out / "numbers.json").read_text())


def claim(out, words):
    (found,) = (each for each in numbers(out)["claims"] if words in each["statement"])
    return found


def assert_figures(out, *names):
    assert {path.stem for path in out.glob("*.png")} == {*names}
    for name in names:
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert f"({name}.png)" in (out / "claims.md").read_text()


def write_table(folder, rows=800):
    """Three features in one file, and their labels in another."""
    features = np.random.default_rng(0).normal(size=(rows, 3))
    labels = np.where(features @ [1, -2, 0.5] > 0, "attack", "normal.")
    np.savetxt(folder / "rows.txt", features)
    np.savetxt(folder / "labels.txt", labels, "%s")
    np.savetxt(folder / "both.csv", np.column_stack([features, labels]), "%s", ",")


@pytest.mark.parametrize(
    ("value", "verdict"),
    [(1.0, "holds"), (2.0, "holds"), (2.1, "FAILS"), (math.nan, "FAILS"), (None, "not tested")],
)
def test_a_verdict_follows_from_the_value(value, verdict):
    assert Claim("", "", "", value, 0.0, 2.0).verdict == verdict


def test_diffusion_on_the_stand_in(tmp_path):
    output = reproduce("diffusion", "--out", tmp_path, *TINY)
    assert_figures(tmp_path, "network", "excess-risk", "theorems")
    gain = claim(tmp_path, "Diffusion gains 9 dB (stand-in data)")
    assert gain["value"] == summary(tmp_path / "runs/stand-in")["gain_db"]
    assert gain["verdict"] == "fails"  # twenty rounds are too few, and the table says so
    for words in ("Diffusion is stable", "Consensus can be unstable"):  # these have one size
        assert claim(tmp_path, words)["verdict"] == "holds"
    for text in (output, (tmp_path / "claims.md").read_text()):
        assert "FAILS" in text
        assert "PASCAL alpha and beta, is not used" in text
        assert "not the paper's size" in text

    again = RunFolder(tmp_path / "again")
    with Run(prepare(load_scenario(tmp_path / "runs/stand-in/scenario.toml")), again) as run:
        run.execute()
    np.testing.assert_array_equal(estimates(again.path), estimates(tmp_path / "runs/stand-in"))

    with pytest.raises(InputError, match="nothing in it is overwritten"):
        reproduce("diffusion", "--out", tmp_path, *TINY)
    with pytest.raises(InputError, match="was run with other settings"):
        reproduce("diffusion", "--out", tmp_path, *TINY, "--resume", "--set", "seed=2")
    before = numbers(tmp_path)
    reproduce("diffusion", "--out", tmp_path, *TINY, "--resume")
    assert numbers(tmp_path) == before  # timings and all: nothing was run again


def test_diffusion_on_a_table_with_its_labels_apart(tmp_path):
    write_table(tmp_path)
    files = ("--data", tmp_path / "rows.txt", "--labels", tmp_path / "labels.txt")
    reproduce("diffusion", "--out", out := tmp_path / "out", *files, *TINY)
    assert_figures(out, "network", "excess-risk", "theorems")
    assert numbers(out)["runs"]["data"]["data"] == {"rows": 800, "features": 3}
    assert claim(out, "recursion")["verdict"] == "not tested"  # a fifth of the rows were read
    assert "PASCAL" not in (out / "claims.md").read_text()


def test_drls(tmp_path):
    reproduce("DRLS", "--out", tmp_path, "--set", "rounds=32")
    assert_figures(tmp_path, "regret", "consensus", "growth")
    runs = numbers(tmp_path)["runs"]
    regrets = [runs[name]["regret"]["global"] for name in ("damped-2", "damped")]
    growth = math.log(regrets[1] / regrets[0], 16)  # the middle of three has no leverage
    assert claim(tmp_path, "√T (damped)")["value"] == pytest.approx(growth)
    assert claim(tmp_path, "Cooperation pays (printed)")["verdict"] == "fails"
    assert claim(tmp_path, "slack are within their bound")["verdict"] == "holds"


@pytest.mark.usefixtures("_twenty_nodes")
def test_drls_shortens_the_step_for_a_table(tmp_path):
    assert "The step is" in reproduce(
        "drls", "--out", tmp_path, "--data", "diabetes", "--set", "rounds=100"
    )
    assert numbers(tmp_path)["runs"]["damped"]["train"]["r2"] > 0
    assert claim(tmp_path, "slack are within their bound")["verdict"] == "holds"


@pytest.mark.usefixtures("_twenty_nodes")
def test_kdd_at_full_size_makes_one_pass_and_scores_the_test_file(tmp_path):
    write_table(tmp_path, rows=640)
    table, out = tmp_path / "both.csv", tmp_path / "out"
    reproduce("kdd", "--out", out, "--data", table, "--test", table, "--full")
    assert_figures(out, "regret", "distance", "accuracy", "growth")
    runs = numbers(out)["runs"]
    assert runs["damped"]["round"] == 640 // 20
    assert claim(out, "(damped, averaged)")["value"] == runs["averaged"]["test"]["accuracy"] > 0.9
    assert "not tested" not in {each["verdict"] for each in numbers(out)["claims"]}


def test_kdd_says_what_to_do_when_it_cannot_download(tmp_path, monkeypatch):
    def offline(**_):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_kddcup99", offline)
    with pytest.raises(InputError, match=r"(?s)no route.*reproduce kdd --data kddcup.* --test"):
        reproduce("kdd", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("_twenty_nodes")
def test_kdd_takes_the_named_set_from_scikit_learn(tmp_path, monkeypatch):
    features = np.random.default_rng(0).normal(size=(600, 2))
    labels = np.where(features[:, 0] < 0, b"normal.", np.where(features[:, 1] < 0, b"a.", b"b."))
    bunch = Bunch(data=features.astype(object), target=labels.astype(object), feature_names="xy")
    monkeypatch.setattr("sklearn.datasets.fetch_kddcup99", lambda **_: bunch)
    assert "training rows flatters" in reproduce("kdd", "--out", tmp_path)
    assert claim(tmp_path, "(damped, averaged)")["value"] > 0.9
    assert claim(tmp_path, "√T (damped)")["verdict"] == "not tested"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diffusion", "--set", "model.rho=1"], "The paper decides"),
        (["diffusion", "--set", "rounds=0"], "rounds"),
        (["diffusion", "--set", "rounds=many"], "rounds"),
        (["diffusion", "--set", "data.source=iris"], "with --data"),
        (["diffusion", "--labels", "labels.txt"], "--labels needs --data"),
        (["diffusion", "--data", "absent.csv"], "absent.csv"),
        (["drls", "--test", "test.csv"], "--test is for kdd"),
        (["drls", "--set", "trials=3"], "one trial"),
        (["kdd", "--data", "breast-cancer"], "--set data.negative=LABEL"),
        (["drls", "--resume"], "--resume needs --out"),
        (["drls", "--data", "iris"], "iris|label"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        reproduce(*arguments)
    assert not any(tmp_path.iterdir())


def test_ctrl_c_says_how_to_go_on(tmp_path):
    command = [*PEERGRAD, "reproduce", "diffusion", "--full", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: events(tmp_path / "runs/stand-in", "learning"))
            process.send_signal(signal.SIGINT)
            assert "--resume" in process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == 130
    assert summary(tmp_path / "runs/stand-in")["status"] == "interrupted"
