"""What an algorithm may say, written as a user would write it."""

import logging
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from simulating import batched, simulate, small_trial

from peergrad.api import (
    Agent,
    Algorithm,
    Compression,
    InputError,
    Links,
    Message,
    check_algorithm,
    pick,
    run,
)
from peergrad.learning.algorithms.flow_diffusion import FlowDiffusion

QUICK = {"data": {"dim": 2}, "graph": {"nodes": 3}, "rounds": 20, "regret": "off", "quiet": True}
log = logging.getLogger("own")


@dataclass(frozen=True)
class Everything(Algorithm):
    node_vectors = ("noise",)
    node_counts = ("size", "awake")
    link_counts = ("seen", "trust")
    sends = (
        Message("w", "size", "trust", when="awake"),
        Message("noise", compress={"noise": Compression(0.5, 4)}, every_frame=True),
    )

    def initial_state(self, node, links):
        links.trust = 1 + links.neighbour

    def adapt(self, node, links, tick):
        log.debug("a step")
        node.w = node.w - tick.mu * tick.gradient(node.w) + 1e-3 * node.number / links.nodes
        node.size = (node.w**2).sum(-1, keepdims=True)
        node.awake = tick.uniform() < 0.8
        node.noise = tick.normal(size=node.w.shape[-1]) + tick.normal("network")

    def combine(self, node, links, inbox, tick):
        if tick.exchange:
            for frame in inbox.frames:
                node.w = node.w + 0.01 * links.total(frame.noise * tick.uniform("link"))
            return
        heard = links.total(1.0 * inbox.heard) / links.in_degree
        both = np.concatenate([inbox.heard, inbox.age], axis=-1).sum(-1, keepdims=True)
        extra = links.mix(node.size, inbox.size, inbox.heard) + links.total(both * inbox.trust)
        node.w = links.median(node.w, inbox.w, inbox.heard) + 1e-3 * heard * np.tanh(extra)
        node.w = node.w + 1e-3 * links.total(pick(links.seen, 1.0, -1.0))
        links.seen = inbox.heard


def test_all_of_the_interface_gives_one_result_on_three_engines():
    check_algorithm(Everything)


def test_a_mask_in_the_state_survives_a_live_runs_checkpoints():
    faults = [{"kind": "loss", "probability": 0.3}]
    live, batch = (
        run(algorithm=Everything, faults=faults, checkpoint=5, engine=engine, **QUICK)
        for engine in ("live", "batch")
    )
    assert live.estimates == pytest.approx(batch.estimates, abs=1e-10)
    assert live.summary["messages"] == batch.summary["messages"]


@pytest.mark.quick
def test_order_statistics_are_numpys():
    draw = np.random.default_rng(0)
    links = Links(np.full(7, 0.1), np.ones(7), 0.0)
    for _ in range(30):
        own, theirs, heard = draw.integers(5, size=4), draw.integers(5, size=(7, 4)), draw.random(7)
        heard = heard < 0.7
        values = (own, theirs.astype(float), heard[:, None])
        assert links.median(*values) == pytest.approx(np.median([own, *theirs[heard]], axis=0))
        inner = np.sort(theirs[heard], axis=0)[2:-2]
        assert links.trimmed_mean(*values, 2) == pytest.approx(np.mean([own, *inner], axis=0))
        largest = links.largest(theirs, 3)
        assert np.array_equal((largest * theirs).sum(0), np.sort(theirs, axis=0)[-3:].sum(0))


def test_a_built_in_algorithm_can_be_subclassed():
    @dataclass(frozen=True)
    class Slower(FlowDiffusion):
        integral: float = 0.01

    own = run(algorithm=Slower, engine="batch", **QUICK)
    built_in = run(algorithm=FlowDiffusion(integral=0.01), engine="batch", **QUICK)
    assert own.estimates == pytest.approx(built_in.estimates, abs=1e-12)


def test_live_agents_draw_different_numbers_from_numpy():
    class Wanders(Algorithm):
        def adapt(self, node, links, tick):
            node.w = 0.1 * np.random.random(node.w.shape)

        def combine(self, node, links, inbox, tick):
            pass

    assert len(np.unique(run(algorithm=Wanders, **QUICK).estimates)) == 6


def test_in_this_process_the_class_itself_runs():
    steps = iter(range(10**6))

    class Counts(Algorithm):
        def adapt(self, node, links, tick):
            next(steps)

        def combine(self, node, links, inbox, tick):
            pass

    run(algorithm=Counts, engine="sim", baselines=False, **QUICK)
    assert next(steps) == 3 * 20
    with pytest.raises(InputError, match="'steps', a range_iterator that cannot be copied"):
        run(algorithm=Counts, **QUICK)


async def test_in_an_embedded_agent_the_class_itself_runs():
    rounds = []

    class Notes(Algorithm):
        def adapt(self, node, links, tick):
            rounds.append(tick.round)

        def combine(self, node, links, inbox, tick):
            pass

    with TemporaryDirectory() as folder:
        async with Agent(0, {0: f"ipc://{folder}/0"}, features=1, algorithm=Notes) as agent:
            await agent.feed(np.ones((5, 1)), np.ones(5))
            await agent.drain()
    assert len(rounds) >= 5


@pytest.mark.quick
@pytest.mark.parametrize("engine", [batched, lambda trial: simulate(trial)[0]])
def test_momentum_follows_a_nodes_whole_movement(engine):
    keys = {"algorithm__name": "diffusion", "algorithm__momentum": 0.9, "rounds": 20}
    trial = small_trial(**keys, graph__kind="complete")
    trial = replace(trial, initial=np.ones((4, 3)))
    feeds = [trial.partition.feed(k).take(0, 20) for k in range(4)]
    w, momentum = np.ones(3), 0
    for i in range(20):
        mu = 1.5 / (i + 41)
        gradient = np.mean([(h[i] @ w - y[i]) @ h[i] for h, y in feeds], axis=0)
        before, w = w, w - mu * (gradient + 0.9 * momentum)
        momentum = 0.9 * momentum + 0.1 * (before - w) / mu
    assert abs(engine(trial).estimates - w).max() < 1e-12
