"""The workload over MPI on TCP: by hand with mpi4py, and through DISROPT. Prints rounds/s."""

import os
import shutil
import sys
import time
from importlib.util import find_spec

import numpy as np

from benchmarks.workload import NODES, UNTIMED_ROUNDS, descend, shard


def why_missing(peer: str) -> str | None:
    if not shutil.which("mpirun"):
        return "mpirun is not installed (Open MPI)"
    absent = [name for name in {"mpi4py", peer} if not find_spec(name)]
    return f"pip install {' '.join(absent)}" if absent else None


def command(peer: str, features: int, rounds: int) -> list[str]:
    tuning = {
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
        "plm": "isolated",
        "mpi_yield_when_idle": "1",  # there are more ranks than cores
    }
    return [
        *("mpirun", "-np", str(NODES), "-H", f"127.0.0.1:{NODES}", "--oversubscribe"),
        *("--bind-to", "none", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])),
        *(word for pair in tuning.items() for word in ("--mca", *pair)),
        *(sys.executable, "-m", "benchmarks.peers", peer, str(features), str(rounds)),
    ]


def by_hand(world, sides, w):
    from mpi4py.MPI import Prequest

    heard = np.empty((2, len(w)))
    requests = [
        request
        for side, into in zip(sides, heard, strict=True)
        for request in (world.Recv_init(into, side), world.Send_init(w, side))
    ]

    def average():
        Prequest.Startall(requests)
        Prequest.Waitall(requests)
        w[:] = (w + heard[0] + heard[1]) / 3

    return average


def through_disropt(world, sides, w):
    from disropt.agents import Agent
    from disropt.algorithms import Consensus

    weights = np.isin(np.arange(NODES), [world.rank, *sides]) / 3
    agent = Agent(in_neighbors=[*sides], out_neighbors=[*sides], in_weights=weights.tolist())
    consensus = Consensus(agent, w.copy())

    def average():
        consensus.x = w
        consensus.iterate_run()
        w[:] = consensus.x

    return average


def work(peer: str, features: int, rounds: int) -> None:
    from mpi4py.MPI import COMM_WORLD

    table, labels = shard(COMM_WORLD.rank, features)
    w, sides = np.zeros(features), [(COMM_WORLD.rank + side) % NODES for side in (-1, 1)]
    average = (through_disropt if peer == "disropt" else by_hand)(COMM_WORLD, sides, w)
    for stretch in (UNTIMED_ROUNDS, rounds):
        began = time.monotonic()
        for round_ in range(stretch):
            descend(w, table[round_ % len(table)], float(labels[round_ % len(table)]))
            average()
        COMM_WORLD.Barrier()
    if COMM_WORLD.rank == 0:
        print(rounds / (time.monotonic() - began))


if __name__ == "__main__":
    work(sys.argv[1], *map(int, sys.argv[2:]))
