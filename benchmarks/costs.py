"""The cost model of deploy/cost.py beside measurement."""

import statistics

from benchmarks.measure import MB, Bench, processes, run
from peergrad.base import machine
from peergrad.deploy import cost
from peergrad.protocol.frames import Codec
from peergrad.scenario import load_scenario
from peergrad.scenario.prepare import prepare

ROUND_S, MESSAGE_S, BYTE_S = 110e-6, 45e-6, 3.4e-9  # of CPU, kernel included
CASES = [  # nodes, degree, features, rounds
    (8, 2, 500, 6000),
    (32, 2, 16, 2000),
    (32, 16, 16, 600),
    (32, 8, 2000, 400),
    (100, 6, 500, 300),
    (8, 2, 50_000, 300),
]


def _footprint(_, events) -> tuple[float, float]:
    agents = processes(events, "agent")
    memory = statistics.mean(agent.memory_full_info().pss for agent in agents)
    return memory, statistics.mean(agent.num_fds() for agent in agents)


def model(bench: Bench) -> None:
    """Once each: these are checks of a rough model, and not ratios to defend."""
    print("nodes degree features; then model/measured for an agent: µs, bytes, descriptors, MB")
    for nodes, degree, features, rounds in CASES:
        keys = {"graph.kind": "regular", "graph.nodes": nodes, "graph.degree": degree}
        keys |= {"data.dim": features, "rounds": rounds, "regret": "off"}
        trial = prepare(load_scenario(overrides=keys)).trial(0)
        result = run(keys, sample=_footprint)
        memory, descriptors = map(max, zip(*result.samples, strict=True))
        cores = machine.cores()
        frame_bytes = Codec.of("0" * 16, trial.config, 1).estimate_bytes(0, rounds, rounds)
        round_s = ROUND_S + degree * (MESSAGE_S + BYTE_S * frame_bytes)
        pairs = [
            (1e6 * round_s, 1e6 * cores / nodes / result.rate),
            (degree * frame_bytes, result.summary["messages"]["bytes"] / nodes / rounds),
            (cost.descriptors(degree), descriptors),
            (cost.memory_bytes(trial, range(nodes)) / nodes / MB, memory / MB),
        ]
        print(nodes, degree, features, *(f"{a:,.1f}/{b:,.1f}" for a, b in pairs), sep="  ")
