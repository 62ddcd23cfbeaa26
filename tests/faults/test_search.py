"""The search finds nothing in the product, and finds each bug that is planted in it."""

import tomllib
from collections import Counter

import numpy as np
import pytest

from benchmarks.invariants import SHARES, ViolationError
from benchmarks.search import examine, failure, report_shares
from benchmarks.search_cases import LONG_EVERY, abrupt_scenario, random_scenario
from peergrad.agents.neighbours import Neighbours
from peergrad.agents.peer import Peer
from peergrad.learning.algorithms.base import Links
from peergrad.learning.algorithms.flow_diffusion import FlowDiffusion, PagedFlowDiffusion
from peergrad.learning.algorithms.trimmed_mean import TrimmedMean
from peergrad.learning.learner import Learner
from peergrad.scenario import scenario_from

HARD = [543, 1223, 1334, 2233, 3061, 5287, 5919, 7764, 7917, 8362, 10984, 13378, 20975]
HARD += [27439, 32058]
SEEDS = [*range(32), *range(50, 201, LONG_EVERY)]
TAKE, RECEIVE, COMBINE = Peer.take, Neighbours.receive, FlowDiffusion.combine
RELINK = Learner.relink


def test_the_first_seeds_break_no_invariant_and_run_every_check():
    checks = Counter()
    for seed in SEEDS:
        assert (text := failure(seed, checks)) is None, text
    assert checks.keys() == SHARES.keys()
    assert checks["the nodes agree"] >= 0.8 * len(SEEDS)


@pytest.mark.parametrize("seed", HARD)
def test_a_storm_that_once_broke_an_invariant_does_so_no_more(seed):
    examine(scenario_from(abrupt_scenario(seed)), set())


@pytest.mark.parametrize("seed", [998, 1213, 2221, 4975])
def test_a_calm_that_once_broke_an_invariant_does_so_no_more(seed):
    assert (text := failure(seed)) is None, text


def test_a_check_that_seldom_runs_fails_the_search(capsys):
    checks = Counter(dict.fromkeys(SHARES, 5000))
    assert report_shares(checks, 5000)
    checks["the nodes agree"] = 3999
    assert not report_shares(checks, 5000)
    assert "3,999 seeds,  80.0%; at least 80%: TOO FEW" in capsys.readouterr().out


def mix_without_the_unheard(links, own, theirs, heard):
    return (1 - links.total(links.weight)) * own + links.total(links.weight * heard * theirs)


def take_and_keep(peer, *when):
    waiting, chosen = [*peer.waiting], TAKE(peer, *when)
    peer.waiting = waiting
    return chosen


def never_hear_the_silent(neighbours, data, now, key=None):
    if not any(peer.silent for peer in neighbours.peers):
        RECEIVE(neighbours, data, now, key)


def combine_by_zero(algorithm, node, links, inbox, tick):
    COMBINE(algorithm, node, links, inbox, tick)
    node.w = node.w / np.all(inbox.heard)


def combine_with_no_flow(algorithm, node, links, inbox, tick):
    links.weight = 0 * links.weight
    COMBINE(algorithm, node, links, inbox, tick)


def relink_by_own_degree(learner, links, places):
    links.weight = np.full_like(links.weight, 1 / (1 + len(places)))
    RELINK(learner, links, places)


def show_no_total(algorithm, links):
    pass


def trim_everything(algorithm, node, links, inbox, tick):
    node.w = links.trimmed_mean(node.w, inbox.w, inbox.heard, algorithm.liars + 1)


@pytest.mark.parametrize(
    ("owner", "name", "bug", "invariant"),
    [
        (Learner, "reset_links", lambda *_: None, "ledger identity"),
        (Links, "mix", mix_without_the_unheard, "weights sum to 1"),
        (FlowDiffusion, "combine", combine_by_zero, "finite estimates"),
        (Peer, "take", take_and_keep, "bounded queues"),
        (Neighbours, "notice_silences", lambda *_: None, "termination"),
        (Neighbours, "receive", never_hear_the_silent, "every link is in use"),
        (FlowDiffusion, "combine", combine_with_no_flow, "the nodes agree"),
        (TrimmedMean, "combine", trim_everything, "the nodes agree"),
        (PagedFlowDiffusion, "_show", show_no_total, "ledger identity"),
        (Learner, "relink", relink_by_own_degree, "members and links"),
    ],
)
def test_a_planted_bug_is_caught_and_its_scenario_replays_it(
    monkeypatch, owner, name, bug, invariant
):
    monkeypatch.setattr(owner, name, bug)
    text = next(filter(None, map(failure, SEEDS)))
    assert text.startswith(f"# {invariant}: ")
    with pytest.raises(ViolationError) as replayed:
        examine(scenario_from(tomllib.loads(text)), set())
    assert text.startswith(f"# {replayed.value}\n")


def test_one_seed_gives_one_fingerprint():
    first, again, other = (random_scenario(3) | {"seed": seed} for seed in (1, 1, 2))
    prints = [examine(scenario_from(keys), set()) for keys in (first, again, other)]
    assert prints[0] == prints[1] != prints[2]
