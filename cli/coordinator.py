"""`peergrad coordinator`"""

from pathlib import Path
from typing import Annotated

import typer

from peergrad.cli import options as flags
from peergrad.cli.run import Settings


def coordinator(
    scenario: Annotated[Path | None, typer.Argument(help="A scenario's TOML file.")] = None,
    settings: Settings = None,
    keys: flags.Keys = None,
    no_encrypt: flags.NoEncrypt = False,
    listen_address: flags.Listen = None,
    contact_address: flags.Contact = None,
    state: flags.State = None,
    patience: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=0, help="With no newcomer for this long, begin without the rest."
        ),
    ] = 30.0,
) -> None:
    """Introduce hand-started agents to their neighbours. It sees no data and no model."""
    from peergrad.base.process import run_service
    from peergrad.deploy.access import Options
    from peergrad.fleet.start_coordinator import start_coordinator

    options = Options(
        scenario, settings or [], keys, no_encrypt, listen_address, contact_address, state
    )
    raise typer.Exit(run_service("coordinator", lambda: start_coordinator(options, patience)))
