"""`peergrad monitor`"""

from pathlib import Path
from typing import Annotated

import typer

from peergrad.cli import options as flags
from peergrad.cli.run import Settings


def monitor(
    scenario: flags.OwnScenario = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default in runs/.")] = None,
    coordinator: flags.Coordinator = None,
    keys: flags.Keys = None,
    no_encrypt: flags.NoEncrypt = False,
    listen_address: flags.Listen = None,
    contact_address: flags.Contact = None,
    state: flags.State = None,
    wait: flags.Wait = None,
    prometheus: flags.Prometheus = None,
) -> None:
    """Listen to a network that you start by hand, and write its run folder."""
    from peergrad.base.process import run_service
    from peergrad.cli.summary import conclude
    from peergrad.deploy.access import Options
    from peergrad.fleet.start_monitor import start_monitor

    options = Options(
        scenario,
        settings or [],
        keys,
        no_encrypt,
        listen_address,
        contact_address,
        state,
        coordinator,
        wait,
    )

    async def main() -> int:
        return conclude(*await start_monitor(options, out, prometheus))

    raise typer.Exit(run_service("monitor", main))
