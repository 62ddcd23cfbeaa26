"""What a live run needs of a machine. docs/performance.md checks the model against measurement."""

import resource
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil

from peergrad.deploy.limits import raise_descriptor_limit
from peergrad.learning.errors import InputError
from peergrad.learning.sources import Table
from peergrad.monitor.trial import Trial

AGENT_BYTES = 6 * 2**20
LINK_BYTES = 90 * 2**10  # two sockets, with their buffers
NODE_COPIES = 12  # of the model: state, samples and temporaries
LINK_COPIES = 5  # of each vector that is kept or sent
AGENT_DESCRIPTORS, LINK_DESCRIPTORS = 24, 3
AGENT_THREADS = 3
PORTS = 28_000  # Linux's range for listening on any port


@dataclass(frozen=True)
class Machine:
    name: str
    free_bytes: int
    descriptors: int  # for each process
    threads: int


def this_machine() -> Machine:
    threads, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    free = psutil.virtual_memory().available
    return Machine(
        "this machine", free, raise_descriptor_limit(), threads if threads > 0 else 2**22
    )


def memory_bytes(trial: Trial, nodes: Sequence[int]) -> int:
    recipe, algorithm, source = trial.recipe, trial.recipe.algorithm, trial.deal.source
    vector = 8 * recipe.model.size
    kept = LINK_COPIES * max(len(algorithm.sends), len(algorithm.link_vectors)) // 2
    samples = 16 * source.dim * source.rows_per_sample * recipe.batch_size * recipe.window
    each = AGENT_BYTES + NODE_COPIES * vector + samples
    if isinstance(source, Table):
        numbers = source.features.size * (1 if isinstance(source.features, np.ndarray) else 1.5)
        each += int(8 * numbers / trial.network.nodes)
    links = int(trial.network.degrees[list(nodes)].sum())
    return len(nodes) * each + links * (LINK_BYTES + kept * vector)


def check_fit(trial: Trial, nodes: Sequence[int], machine: Machine) -> None:
    """`nodes` are those that are to run on this machine."""
    degree = int(trial.network.degrees[list(nodes)].max(initial=0))
    descriptors = max(LINK_DESCRIPTORS * degree, 2 * len(nodes)) + AGENT_DESCRIPTORS
    for need, room, unit in (
        (memory_bytes(trial, nodes) // 2**20, machine.free_bytes // 2**20, "MB of free memory"),
        (descriptors, machine.descriptors, "open files in one process (ulimit -n)"),
        (AGENT_THREADS * len(nodes), machine.threads, "threads (ulimit -u)"),
        (len(nodes), PORTS, "ports"),
    ):
        if need > room:
            raise InputError(
                f"{len(nodes):,} live agents need about {need:,} {unit}, and {machine.name} has "
                f"{room:,}.\nSpread them with --hosts, or use --engine batch."
            )
