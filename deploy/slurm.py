"""Starting a supervisor on each node of a Slurm allocation, as a job step of its own."""

import os
import re
import subprocess

from peergrad.base.errors import RunError
from peergrad.deploy import supervise
from peergrad.deploy.hosts_file import Site
from peergrad.deploy.supervisors import Host

STEP_TIMEOUT_S = 60  # a busy controller, and Python from a network file system
_ALONE = "To run on this machine alone, give --hosts localhost."


def in_allocation() -> bool:
    return bool(os.environ.get("SLURM_JOB_ID") and os.environ.get("SLURM_JOB_NODELIST"))


def allocated_sites() -> list[Site]:
    """The job's nodes, with a slot for each of their CPUs."""
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
    try:
        names = subprocess.check_output(command, text=True, timeout=STEP_TIMEOUT_S).split()
    except (OSError, subprocess.SubprocessError) as error:
        raise RunError(f"Cannot list the nodes of this Slurm job: {error}.\n{_ALONE}") from error
    cpus = cpu_counts(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    slots = cpus if len(cpus) == len(names) else [1] * len(names)
    pairs = zip(names, slots, strict=True)
    return [Site(name, count, timeout_s=STEP_TIMEOUT_S) for name, count in pairs]


def cpu_counts(text: str) -> list[int]:
    """Slurm writes 4, 4, 8 as "4(x2),8"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(cpus) for cpus, repeats in groups for _ in range(int(repeats or 1))]


class Srun:
    def open(self, host: Host, site: Site) -> None:
        from peergrad.deploy.cipher import StreamCipher

        cipher = StreamCipher()
        step = [
            *("srun", "--job-name=peergrad", "--quiet", f"--nodelist={site.name}"),
            *("--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--cpus-per-task={site.slots}"),
            *("--cpu-bind=none", "--mpi=none", "--export=ALL"),  # the job may have exported nothing
        ]
        try:
            # The launcher may itself be a step. Before 20.11, steps overlap and there is no flag.
            command = [*step, *supervise.COMMAND, "--remote", cipher.public]
            host.open(command, cipher, SLURM_OVERLAP="1")
        except OSError as error:
            raise RunError(f"Cannot run srun: {error.strerror}.\n{_ALONE}") from error

    def explain(self, site: Site, status: int | None, words: str) -> tuple[str, str]:
        cause = f"within {site.timeout_s} s" if status is None else f"(exit status {status})"
        return (
            f"srun started no supervisor {cause}",
            f"Check that the job is running, and that every node has {supervise.COMMAND[0]} "
            f"with peergrad installed. {_ALONE}",
        )
