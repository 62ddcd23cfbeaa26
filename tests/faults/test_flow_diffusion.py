import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulating import batched, small_trial

from benchmarks.invariants import Books
from peergrad.experiments.engines.sim import Simulation

chances = st.floats(0, 0.95)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(["ring", "star", "random"]), st.integers(3, 9))
def test_with_no_integral_and_no_fault_it_is_diffusion(seed, kind, nodes):
    keys = {"seed": seed, "graph__kind": kind, "graph__nodes": nodes}
    flow = batched(small_trial(algorithm__integral=0, **keys))
    plain = batched(small_trial(algorithm__name="diffusion", **keys))
    np.testing.assert_allclose(flow.estimates, plain.estimates, rtol=0, atol=1e-12)


@pytest.mark.parametrize("wire", ["float64", "float32"])
@pytest.mark.parametrize("mode", ["lockstep", "async"])
@settings(max_examples=8)
@given(st.integers(0, 1000), chances, chances, st.integers(0, 20), st.sampled_from([1, 2, 5]))
def test_the_ledger_identity_is_exact(mode, wire, seed, loss, copies, delay, local_steps):
    faults = [
        {"kind": "loss", "probability": loss},
        {"kind": "duplicate", "probability": copies},
        {"kind": "delay", "max": delay},
    ]
    keys = {"algorithm__wire": wire, "algorithm__local_steps": local_steps}
    simulation = Simulation(small_trial(*faults, seed=seed, mode=mode, **keys))
    books = [Books(agent) for agent in simulation.agents.values()]
    while not simulation.tick():
        assert max(own.error() for own in books) < 1e-12
    assert max(abs(own.balances).max() for own in books) > 1e-3


@pytest.mark.parametrize("local_steps", [1, 4])
def test_float32_rounding_does_not_pile_up_in_the_ledgers(local_steps):
    """A total goes on the wire, so the ends differ by one rounding, however long the run."""
    keys = {"algorithm__wire": "float32", "algorithm__local_steps": local_steps}
    simulation = Simulation(small_trial(graph__nodes=2, rounds=2000, **keys))
    while not simulation.tick():
        pass
    ends = [agent.learner.links for agent in simulation.agents.values()]
    unsettled = sum(end.sent - end.received for end in ends)
    assert 0 < abs(unsettled).max() < 2**-22 * abs(ends[0].sent).max()


def by_the_equations(trial, lost):
    """Lock-step on lossy links, one edge's end at a time. `lost` holds (round, from, to)."""
    network, stream, window = trial.network, trial.deal.stream(), 64
    ends = [*zip(network.owners.tolist(), network.neighbours.tolist(), strict=True)]
    a = dict(zip(ends, network.weights, strict=True))
    w, mean_g = trial.initial.copy(), 0.0
    sent, received, q, mean_q = (dict.fromkeys(ends, np.zeros(w.shape[1])) for _ in range(4))
    v, echo, t = (dict.fromkeys(ends, 0) for _ in range(3))
    for i in range(1, trial.recipe.rounds + 1):
        mu, (h, y) = 1.5 / (i + 40), stream.step(i - 1)
        g = h[:, 0] * ((h[:, 0] * w).sum(axis=1, keepdims=True) - y)
        w, mean_g = w - mu * g, mean_g + 4 / (i + 3) * (g - mean_g)
        for e in ends:
            if i - t[e] <= max(window, t[e]):
                p = mu * (q[e] if i - t[e] <= window else mean_q[e])
                w[e[0]] -= 2 * p
                sent[e], received[e] = sent[e] + p, received[e] - p
        psi, post = w.copy(), {(b, k): (sent[k, b], v[k, b], echo[k, b]) for k, b in ends}
        for e in ends:
            k, other = e
            if (i, other, k) in lost:
                if i - t[e] <= window:
                    d = a[e] * mu * (g[k] - mean_g[k])
                    w[k], sent[e] = w[k] + d, sent[e] - d
                continue
            total, echo[e], their_echo = post[e]
            w[k], received[e] = w[k] + total - received[e], total
            if (u := v[e] - their_echo + 1) <= window:
                f = a[e] / 2 * min(1, 2 / u) * (psi[k] - psi[other])
                q[e], v[e], t[e] = q[e] + 0.03 * f / (2 * mu), v[e] + 1, i
                mean_q[e] = mean_q[e] + 2 / (v[e] + 1) * (q[e] - mean_q[e])
                w[k], sent[e], received[e] = w[k] - 2 * f, sent[e] + f, received[e] - f
    return w


@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize(("start", "end"), [(5, 8), (90, 290)])
def test_it_follows_its_equations_through_short_and_long_silences(one_way, start, end):
    cut = {"kind": "cut", "links": [[1, 2]], "one_way": one_way, "start": start, "end": end}
    trial = small_trial(cut, rounds=end + 10)
    ways = [(1, 2)] if one_way else [(1, 2), (2, 1)]
    expected = by_the_equations(trial, {(i, *way) for i in range(start, end) for way in ways})
    np.testing.assert_allclose(batched(trial).estimates, expected, rtol=0, atol=1e-11)


def test_how_long_a_silence_is_bridged():
    """Only the steady flow holds two classes together while their link is cut."""

    def distance(bridge, rounds):
        cut = {"kind": "cut", "start": 300}
        trial = small_trial(cut, graph__nodes=2, rounds=rounds, algorithm__bridge=bridge)
        return np.linalg.norm(np.diff(batched(trial).estimates, axis=0))

    assert distance(True, 590) == distance("always", 590) < distance(False, 590) / 2
    assert distance("always", 1200) < distance(True, 1200) / 2
