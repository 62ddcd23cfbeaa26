"""Nodes join a run, and retire from it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from running import estimates, events, run_here, until
from simulating import SMALL, batched, simulate, small_trial

from benchmarks.search_cases import abrupt_scenario
from peergrad.base.errors import InputError
from peergrad.experiments.runner import Run
from peergrad.learning.algorithms import ALGORITHMS
from peergrad.learning.samples import Stream
from peergrad.protocol.control import Heal
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario, parse_fault, scenario_from
from peergrad.scenario.orders import parse_order
from peergrad.scenario.prepare import prepare
from peergrad.scenario.steering import NOTHING_TO_HEAL, Steering


def join(start, *nodes):
    return {"kind": "join", "nodes": [*nodes], "start": start}


def retire(start, *nodes):
    return {"kind": "retire", "nodes": [*nodes], "start": start}


#: On a ring of 7. Node 2 joins with only newcomers around it, and both ends need repairs.
CHANGES = [join(12, 1, 2, 3), join(20, 5), retire(31, 0, 4), retire(37, 2)]
LOSSY = [{"kind": "loss", "probability": 0.3}, {"kind": "delay", "max": 3}]


def test_diffusion_equals_a_plain_loop_over_the_graphs_in_turn():
    keys = {"rounds": 30, "graph__kind": "path", "algorithm__name": "diffusion"}
    trial = small_trial(join(10, 3), retire(20, 1), **keys)
    stream = Stream([trial.partition.feed(node) for node in range(4)], 1, 1)
    w = np.zeros((4, trial.config.model.size))
    for round_ in range(1, 31):
        links = [(0, 1), (1, 2)] + [(2, 3)] * (round_ >= 10) if round_ < 20 else [(0, 2), (2, 3)]
        if round_ == 10:
            w[3] = w[2]
        w = w - 1.5 / (round_ + 40) * trial.config.model.gradient(w, stream.step(round_ - 1))
        degrees, psi = np.bincount(np.ravel(links)), w.copy()
        for k, other in links + [link[::-1] for link in links]:
            w[k] += (psi[other] - psi[k]) / (1 + max(degrees[k], degrees[other]))
    w[1] = np.nan
    for result in (batched(trial), simulate(trial)[0]):
        np.testing.assert_allclose(result.estimates, w, rtol=0, atol=1e-12)
        assert result.consumed.ranges == [[(0, 30)], [(0, 19)], [(0, 30)], [(9, 30)]]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_sim_and_batch_agree(name):
    trial = small_trial(*CHANGES, *LOSSY, rounds=45, graph__nodes=7, algorithm__name=name)
    (simulated, log), batch = simulate(trial), batched(trial)
    np.testing.assert_allclose(simulated.estimates, batch.estimates, rtol=0, atol=1e-9)
    assert np.flatnonzero(np.isfinite(batch.estimates[:, 0])).tolist() == [1, 3, 5, 6]
    for count in ("sent", "delivered", "rejected"):
        assert simulated.traffic[count] == batch.traffic[count]
    assert not {"neighbour-silent", "died"} & {event["event"] for event in log}


def test_live_equals_batch(tmp_path):
    keys = SMALL | {"rounds": 60, "graph__nodes": 7, "faults": CHANGES + LOSSY}
    for engine in ("batch", "live"):
        summary = run_here(tmp_path / engine, engine=engine, **keys)
        assert (summary["nodes"]["absent"], summary["nodes"]["dead"]) == ([0, 2, 4], [])
    np.testing.assert_allclose(*map(estimates, [tmp_path / "live", tmp_path / "batch"]), atol=1e-9)
    for event, nodes in (("joined", [1, 2, 3, 5]), ("retired", [0, 2, 4]), ("died", [])):
        assert sorted(each["node"] for each in events(tmp_path / "live", event)) == nodes


def test_a_run_resumed_on_the_eve_of_a_join_ends_as_an_unbroken_one(tmp_path):
    faults = [retire(10, 1), join(21, 3), retire(50, 2)]
    keys = SMALL | {"rounds": 60, "graph__nodes": 5, "checkpoint": 20, "faults": faults}
    run_here(tmp_path / "batch", engine="batch", **keys)
    folder = RunFolder(tmp_path / "live")
    overrides = {key.replace("__", "."): value for key, value in keys.items()}
    experiment = prepare(load_scenario(None, (), overrides | {"pace": 20}))
    with Run(experiment, folder) as run, ThreadPoolExecutor() as pool:
        saved = pool.submit(until, lambda: events(folder.path, "checkpoint"))
        saved.add_done_callback(lambda _: run.handle.interrupted.set())
        assert run.execute()["status"] == "interrupted"
    with Run(experiment, folder, resume=True) as run:
        run.execute()
    assert events(folder.path, "resumed-run")
    np.testing.assert_allclose(estimates(folder.path), estimates(tmp_path / "batch"), atol=1e-9)


@pytest.mark.parametrize(("first", "second"), [(60, 90), ("100ms", "150ms")])
def test_in_async_mode_the_members_end_together(first, second):
    faults = join(first, 2), retire(second, 1)
    result, _ = simulate(small_trial(*faults, mode="async", rounds=300, graph__kind="path"))
    left = result.estimates[[0, 2, 3]]
    assert np.isnan(result.estimates[1]).all()
    assert abs(left - left.mean(axis=0)).max() < 0.2 * abs(left).max()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("faults", "keys", "why"),
    [
        ([join(5, 1) | {"end": 9}], {}, "takes no end"),
        ([join(1, 1)], {}, "at least round 3"),
        ([join(5, 1), join(6, 1)], {}, "Node 1 can join only once"),
        ([join(9, 1), retire(5, 1)], {}, "must join before"),
        ([join(9, 0, 1), retire(9, 2, 3)], {}, "no node to carry the model at 9"),
        ([join(9, 1), retire("2s", 2)], {}, "every one at a time"),
        ([retire(9, 1)], {"graph__schedule": "matchings"}, "undirected graph"),
    ],
)
def test_changes_that_make_no_sense_are_refused(faults, keys, why):
    with pytest.raises(InputError, match=why):
        small_trial(*faults, **keys)


@pytest.mark.quick
def test_an_order_neither_makes_nor_heals_one():
    network = small_trial().network
    steering = Steering(network, [parse_fault(retire(1, 2))], None, 10_000)
    assert steering.obey(Heal(), 0.0).done == NOTHING_TO_HEAL
    with pytest.raises(InputError, match="planned before a run"):
        steering.obey(parse_order(["retire", "1", "start=9000"], network.names), 0.0)


def test_a_node_that_retires_in_a_pause_is_not_scored_even_if_nobody_told_it():
    result, _ = simulate(prepare(scenario_from(abrupt_scenario(10984))).trial(0))
    assert np.isnan(result.estimates[:, 0]).tolist() == [False, True, False, True, True]
