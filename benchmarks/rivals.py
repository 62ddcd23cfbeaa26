"""Measure the tables of docs/results.md: `python -m benchmarks.rivals --help`.

The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import fault_cases as cases
from benchmarks.fault_cases import ASYNC, SPLITS, Case, Keys
from benchmarks.faults import Bench, Row, _cell, _show

#: A directed ring, with more arrows into node 0 and out of node 3.
UNBALANCED = [*((k, (k + 1) % 8) for k in range(8)), (2, 0), (4, 0), (6, 0), (3, 5), (3, 7)]
ATTACKS = ("none", "negate", "noise", "offset", "labels", "stealth")
ROBUST = ("diffusion", "trimmed-mean", "clipped-gossip", "screened-diffusion")


def _loss(probability: float) -> Keys:
    return {"faults": [{"kind": "loss", "probability": probability}]}


def _on(graph: Keys, split: str) -> Keys:
    return cases.gaussians(None, 8, split) | {"graph": graph}


def exact(bench: Bench) -> Iterator[Row]:
    assert bench.files
    yield ["Full gradients on sorted a9a", "Excess risk", "Target"]
    keys = {"data.batch_size": "full", "algorithm.step": "constant", "baselines": False}
    for name, mu, rounds in (
        ("gradient-tracking", 0.15, 8000),
        ("extra", 0.3, 4000),
        ("nids", 1.0, 1200),
        ("admm", 0.5, 4000),
        ("diffusion", 0.3, 4000),
    ):
        own = {"algorithm.name": name, "algorithm.mu": mu, "rounds": rounds}
        case = Case(f"{name}, mu {mu}, {rounds} rounds", keys | own)
        for case in bench.chosen([case]):  # noqa: B020
            risk = bench.summary(cases.a9a(bench.files, "ring"), case)["excess_risk"]["worst"]
            target = Case(name, {}, None if name == "diffusion" else 1e-12)
            yield [case.name, f"{risk:.1e}", bench.verdict(target, [risk])]


def directed(bench: Bench) -> Iterator[Row]:
    yield ["8 nodes, iid / sorted", "push-sum", "Target"]
    (file := bench.runs / "unbalanced.edges").write_text(
        "".join(f"{a} {b}\n" for a, b in UNBALANCED)
    )
    ring, hops = {"nodes": 8, "directed": True}, {"nodes": 8, "kind": "exponential"}
    crash = {"kind": "crash", "nodes": [1], "start": 1000}
    for name, graph, keys, targets in (
        ("Directed ring", ring, {}, (0.32, 0.41)),
        ("Directed ring, loss 30%", ring, _loss(0.3), (0.37, 0.47)),
        ("Directed ring, loss 50%", ring, _loss(0.5), (0.38, 0.65)),
        ("Exponential, loss 50%", hops, _loss(0.5), (0.31, 0.29)),
        ("Unbalanced, loss 30%", {"file": str(file), "directed": True}, _loss(0.3), (0.39, 0.97)),
        ("Exponential, node 1 crashes at 1000", hops, {"faults": [crash]}, None),
        ("The same, back at 2000", hops, {"faults": [crash | {"end": 2000}]}, None),
        (
            "Directed ring, node 1 down from 1000 to 2000",
            ring,
            {"faults": [crash | {"end": 2000}]},
            None,
        ),
        ("Directed ring, async, loss 30%", ring, ASYNC | _loss(0.3), None),
        ("Exponential, async, odd nodes 10× slower", hops, cases._stragglers(range(1, 8, 2)), None),
    ):
        for case in bench.chosen([Case(name, keys | {"algorithm.name": "push-sum"})]):
            gaps = [bench.gap(_on(graph, split), case) for split in SPLITS]
            each = zip(targets or (), gaps, strict=False)
            verdicts = [bench.verdict(Case(name, {}, target), [gap]) for target, gap in each]
            yield [name, _cell(gaps), " / ".join(verdicts)]


def liars(bench: Bench) -> Iterator[Row]:
    yield ["Attack", *ROBUST, "Target"]
    graph = {"kind": "small-world", "nodes": 16, "degree": 6, "p": 0.0}
    for attack, split in (*((attack, "iid") for attack in ATTACKS), ("none", "sorted")):
        faults = [] if attack == "none" else [{"kind": "lie", "nodes": [0, 8], "attack": attack}]
        target = 1.0 if split == "iid" else None
        for case in bench.chosen([Case(f"{attack}, {split}", {"faults": faults}, target)]):
            setting = _on(graph, split) | {"rounds": 3000}
            gaps = [bench.gap(setting, case, {"algorithm.name": name}) for name in ROBUST]
            cells = (f"{gap:.1f}".replace("inf", "Diverges") for gap in gaps)
            yield [case.name, *cells, bench.verdict(case, gaps[-1:])]


TABLES = {"exact": exact, "directed": directed, "liars": liars}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rivals", description=__doc__)
    add = parser.add_argument
    add("table", choices=TABLES)
    add("--files", type=Path, default=os.environ.get("PEERGRAD_TEST_DATA"), help="has data/a9a")
    add("--only", default="", metavar="TEXT", help="the rows with this in their name")
    add("--trials", type=int, default=10)
    add("--async-trials", type=int, default=2)
    options = parser.parse_args()
    if options.table == "exact" and not options.files:
        parser.error("name the folder with data/a9a, by --files or PEERGRAD_TEST_DATA")
    trials = 1 if options.table == "exact" else options.trials
    with tempfile.TemporaryDirectory() as runs:
        bench = Bench(options.files, Path(runs), trials, options.async_trials, options.only)
        _show(TABLES[options.table](bench))
    return int(bench.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
