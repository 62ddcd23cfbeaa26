import math
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

from peergrad.base.errors import InputError
from peergrad.data.loading import from_memory
from peergrad.learning.config import ENDLESS
from peergrad.scenario import load_scenario
from peergrad.scenario.learning import learning_config
from peergrad.scenario.prepare import prepare

SMALL = "data.source=gaussian-classes data.dim=3 graph.nodes=4 "


def prepared(settings, **given):
    return prepare(load_scenario(None, settings.split()), **given)


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """A table in the current folder. Of its three sites, one holds two thirds of the rows."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).standard_normal((60, 2))
    lines = [
        f"{x},{'aaaabc'[row % 6]},{'no' if x < 0 else 'yes'},{'uvw'[row % 3]},{y}"
        for row, (x, y) in enumerate(values)
    ]
    (tmp_path / "rows.csv").write_text("\n".join(["x,site,sign,letter,y", *lines]))
    return "data.source=rows.csv "


def test_the_default_is_the_papers_setting():
    trial = prepared("").trial(2)
    model = trial.config.model
    assert (model.loss_name, model.rho, model.size) == ("logistic", 5, 500)
    assert (trial.config.algorithm_name, trial.config.rounds) == ("flow-diffusion", 5000)
    assert trial.config.step(9) == pytest.approx(0.1)
    assert trial.network.degrees.tolist() == [2] * 8
    assert (trial.partition.trial, trial.partition.source.separation) == (2, 1.5)
    assert np.array_equal(trial.initial, np.zeros((8, 500)))


def test_generated_data_on_a_ring_needs_no_heavy_library():
    code = (
        "import sys\n"
        "from peergrad.scenario.prepare import prepare\n"
        "from peergrad.scenario import load_scenario\n"
        "prepare(load_scenario()).trial(0)\n"
        "print(*{'scipy', 'sklearn', 'duckdb', 'pandas', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_keys_reach_the_trial():
    trial = prepared(
        SMALL + "mode=async pace=20 checkpoint=7 regret=exact seed=9 data.batch_size=2 "
        "algorithm.clock=own algorithm.local_steps=3 algorithm.wire=float32 algorithm.window=4 "
        "algorithm.name=saddle-point faults.0.kind=cut faults.1.kind=crash faults.1.nodes=3"
    ).trial(0)
    config = trial.config
    assert (trial.pace, trial.checkpoint_rounds, trial.regret) == (20, 7, "exact")
    assert (config.lockstep, config.shared_clock, config.float32) == (False, False, True)
    assert (config.batch_size, config.local_steps, config.window) == (2, 3, 4)
    assert (trial.partition.seed, trial.partition.batch_size, trial.partition.window) == (9, 2, 4)
    assert [(fault.key, fault.nodes) for fault in trial.faults] == [(0, None), (1, (3,))]
    assert trial.laplacian_radius == pytest.approx(4)


BOUND = 0.01 + (3 + 1.5**2) / 4


@pytest.mark.parametrize(
    ("keys", "in_round_50", "average"),
    [
        ("", 1 / (0.01 * 50 + BOUND), True),
        ("average=false floor=5", 5, False),
        ("step=inverse mu=2 offset=14 power=0.5", 2 / 8, False),
        ("step=inverse power=0", 1, False),
        ("step=constant mu=0.3 average=true", 0.3, True),
        ("step=constant", 0.1 / BOUND, False),
        ("step=horizon mu=3", 3 / math.sqrt(5000), False),
        ("name=saddle-point", 1 / math.sqrt(5000), False),
    ],
)
def test_step_rules(keys, in_round_50, average):
    step = prepared(SMALL + " ".join(f"algorithm.{key}" for key in keys.split())).config.step
    assert (step(50), step.average) == (pytest.approx(in_round_50), average)


def test_an_endless_config_needs_no_data_and_has_a_floor():
    config = learning_config(
        load_scenario(None, ["data.source=private"]),
        task="multiclass",
        features=4,
        classes=3,
        rows_per_sample=1,
        mean_square_norm=6,
        symmetric=True,
        endless=True,
    )
    assert (config.model.loss_name, config.model.size, config.rounds) == ("softmax", 12, ENDLESS)
    assert config.step(10**9) == pytest.approx(0.1 / 3.01)


@pytest.mark.parametrize(
    ("label", "loss"), [("sign", "logistic"), ("letter", "softmax"), ("y", "squared")]
)
def test_the_label_decides_the_loss(rows, label, loss):
    model = prepared(rows + f"data.label={label}").scenario.model
    assert (model.loss, model.rho) == (loss, 1 / 60)


def test_defaults_of_the_posters_two_uses():
    model = prepared("data.source=linear-signal").config.model
    assert (model.loss_name, model.rho, model.rows_per_sample) == ("block-squared", 0, 11)
    assert prepared(SMALL + "model.loss=hinge algorithm.name=saddle-point").config.radius == 10


def test_owners_decide_the_nodes_and_the_largest_shortens_the_step(rows):
    experiment = prepared(rows + "data.split=column data.by=site algorithm.precondition=false")
    assert experiment.scenario.graph.nodes == 3
    bound = 1 / 60 + np.mean(np.sum(experiment.dataset.source.features**2, axis=1))
    assert experiment.config.step(1) == pytest.approx(1 / (1 / 60 + 2 * bound))


def test_asymmetric_weights_change_the_default_algorithm():
    experiment = prepared("graph.kind=star graph.weights=uniform algorithm.missing=stale")
    assert experiment.scenario.algorithm.name == "diffusion"
    assert any("not symmetric" in note.text for note in experiment.notes)
    assert prepared("graph.weights=uniform").scenario.algorithm.name == "flow-diffusion"


def test_warnings_become_notes():
    exact = "algorithm.name=exact-diffusion "
    assert not any(note.is_warning for note in prepared(exact).notes)
    notes = "\n".join(map(str, prepared(exact + "faults.0.kind=cut faults.0.start=6000").notes))
    assert "needs reliable links" in notes
    assert "faults.0 (cut) starts in round 6000" in notes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("graph.kind=star graph.weights=uniform algorithm.name=flow-diffusion", "symmetric"),
        ("algorithm.name=exact-diffusion mode=async", "lock-step"),
        ("algorithm.missing=stale", 'set algorithm.name to "diffusion"'),
        ("engine=batch mode=async", r'(?s)"async".*"sim" or "live"'),
        ("engine=batch faults.0.kind=cut faults.0.silent=true", r"(?s)faults\.0.*silent"),
        ("engine=batch faults.0.kind=delay faults.0.max=5ms", r'(?s)faults\.0.*"sim" or "live"'),
        ("faults.0.kind=crash faults.0.nodes=8", r"faults\.0 \(crash\): there is no node 8"),
        ("graph.kind=random trials=50 faults.0.kind=cut faults.0.links=0,1", "This is trial"),
        ("algorithm.name=saddle-point algorithm.dual_radius=poster", "needs algorithm.radius"),
        ("algorithm.window=1000 data.batch_size=1000", "over the limit"),
        ("graph.nodes=1000 data.dim=5000000", "over the limit"),
    ],
)
def test_what_cannot_run_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        prepared(settings)


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "data.source=linear-signal algorithm.name=saddle-point algorithm.radius=5 "
        "algorithm.dual_radius=poster graph.kind=random",
        SMALL + "model.loss=hinge algorithm.name=saddle-point algorithm.step=constant",
        "data.source=rows.csv data.label=letter data.split=dirichlet data.test=0.2 trials=2 "
        "algorithm.initial=random faults.0.kind=delay faults.0.max=5ms expect.gap_db=<1",
    ],
)
def test_the_resolved_scenario_repeats_the_run_from_anywhere(rows, tmp_path, monkeypatch, settings):
    first = prepared(settings)
    (folder := tmp_path / "run").mkdir()
    (folder / "scenario.toml").write_text(first.scenario.to_toml())
    monkeypatch.chdir(folder)
    second = prepare(load_scenario(folder / "scenario.toml"))
    assert (second.scenario, second.config) == (first.scenario, first.config)
    one, other = first.trial(1), second.trial(1)
    assert one.faults == other.faults
    assert np.array_equal(one.initial, other.initial)
    assert np.array_equal(one.network.neighbours, other.network.neighbours)
    assert np.array_equal(*(trial.partition.stream().step(3).features for trial in (one, other)))


def test_a_graph_from_python_is_never_taken_for_a_ring():
    experiment = prepared("", graph=nx.star_graph(4))
    assert experiment.trial(0).network.degrees.tolist() == [4, 1, 1, 1, 1]
    with pytest.raises(InputError, match="graph came from Python"):
        prepare(experiment.scenario)


@pytest.mark.parametrize("graph", [nx.path_graph(2), nx.path_graph(9), nx.complete_graph(6)])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_posters_radius_follows_its_formula(graph, task):
    keys = ["algorithm.name=saddle-point", "algorithm.radius=2", "algorithm.dual_radius=poster"]
    scenario = load_scenario(None, ["data.source=memory", *keys])
    features = np.random.default_rng(1).standard_normal((36, 3))
    targets = np.sign(features[:, 0]) if task == "binary" else features.sum(axis=1)
    dataset = from_memory(scenario.data, task, 1, features, targets)
    experiment = prepare(scenario, dataset, graph)

    norms = np.linalg.norm(dataset.source.features, axis=1)
    slopes = 1 if task == "binary" else np.abs(dataset.source.targets) + 2 * norms
    ell, nodes = np.max(norms * slopes) + 2 / 36, len(graph)
    singular = np.linalg.svd(nx.incidence_matrix(graph, oriented=True).toarray())[1]
    first = math.sqrt(nodes / len(graph.edges)) * ell / singular[singular > 1e-9].min()
    expected = max(first, nx.diameter(graph) * nodes * ell + 1)
    assert experiment.config.options["dual_radius"] == pytest.approx(expected)


def test_the_posters_radius_on_sparse_rows(tmp_path):
    (path := tmp_path / "rows.svm").write_text("1 1:1 900:1\n-1 2:1 3:1 4:1\n" * 4)
    experiment = prepared(
        f"data.source={path} graph.nodes=2 model.loss=hinge "
        "algorithm.name=saddle-point algorithm.dual_radius=poster"
    )
    ell = math.sqrt(3 + 1) + math.sqrt(8) / 8  # three ones and the intercept; the radius is 1/√ρ
    assert experiment.config.options["dual_radius"] == pytest.approx(1 * 2 * ell + 1)


ESTIMATES = np.arange(12.0).reshape(4, 3)


def start_from(path, trial=0):
    return prepared(SMALL + f"algorithm.initial={path}").trial(trial).initial


def test_a_random_start_differs_by_node_and_trial():
    assert len(np.unique([start_from("random", trial) for trial in (0, 1, 0)])) == 24


def test_a_start_from_a_run_fills_in_its_dead_nodes(tmp_path):
    nodes = np.stack([ESTIMATES, -ESTIMATES])
    nodes[1, 3] = np.nan
    np.savez(path := tmp_path / "estimates.npz", alone=0 * nodes, nodes=nodes)
    assert np.array_equal(start_from(path), ESTIMATES)
    assert np.array_equal(start_from(path, 1), -ESTIMATES[[0, 1, 2, 1]])
    np.save(path := tmp_path / "one.npy", np.arange(3))
    assert np.array_equal(start_from(path), [[0, 1, 2]] * 4)


@pytest.mark.parametrize(
    "text", ["1 2.5 3", "\ufeff1, 2.5, 3\r\n,,\r\n", "# a, b\n1\n2.5\n3\n", "1;2.5;3\n" * 4]
)
def test_a_start_from_text(tmp_path, text):
    (path := tmp_path / "start.txt").write_text(text)
    assert np.array_equal(start_from(path), [[1, 2.5, 3]] * 4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "1 2", "one vector of 3 numbers, or 4 rows"),
        ("a.txt", "", "one vector of 3 numbers"),
        ("a.txt", "1 nan 3", "not finite"),
        ("a.txt", "1,5;2;3", "1,5"),
        ("a.npy", "1 2 3", "not a NumPy file"),
        ("a.npz", "PK\3\4 cut short", "cannot use"),
        ("a.npy", np.array([{}, {}, {}]), "Object arrays"),
        ("zeros", None, '"zero", "random"'),
    ],
)
def test_a_bad_start_is_refused(tmp_path, name, content, message):
    if isinstance(content, str):
        (tmp_path / name).write_text(content)
    elif content is not None:
        np.save(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        start_from(tmp_path / name)
