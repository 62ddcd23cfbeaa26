"""Where a run's processes go: on this machine, on hosts reached by ssh, or in a Slurm job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from peergrad.deploy import slurm
from peergrad.deploy.fleet import Fleet
from peergrad.deploy.remote import RemoteFleet
from peergrad.deploy.ssh import Ssh
from peergrad.experiments.hosts import read_hosts, remember, remembered
from peergrad.experiments.scenario import Scenario
from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder


def choose_fleet(
    scenario: Scenario, hosts: str | None, encrypt: bool | None, resume: Path | None
) -> Callable[[], Fleet]:
    """The hosts that are given; or else those of the run to resume, or of the allocation."""
    if scenario.engine != "live":
        if hosts is not None:
            raise InputError(
                f"--hosts spreads live agents, and the {scenario.engine} engine is one process.\n"
                "Leave it out, or give --engine live."
            )
        return Fleet
    sites = read_hosts(hosts) if hosts is not None else resume and remembered(RunFolder(resume))
    if sites:
        exposed = any(site.address or not site.is_home for site in sites)
        encrypted = exposed if encrypt is None else encrypt
        return partial(RemoteFleet, sites, Ssh(), encrypted, partial(remember, sites))
    if slurm.in_allocation():
        return partial(RemoteFleet, slurm.allocated_sites(), slurm.Srun(), encrypt is not False)
    return partial(Fleet, encrypted=bool(encrypt))
