"""Where a run's processes go: on this machine, on hosts reached by ssh, or in a Slurm job."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from peergrad.deploy.fleet import Fleet
from peergrad.experiments.scenario import Scenario


def choose_fleet(
    scenario: Scenario, hosts: str | None, encrypt: bool | None, resume: Path | None
) -> Callable[[], Fleet]:
    return partial(Fleet, encrypted=bool(encrypt))
