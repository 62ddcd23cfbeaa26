"""`peergrad agent`"""

from pathlib import Path
from typing import Annotated

import typer

from peergrad.base.errors import InputError
from peergrad.cli import options as flags
from peergrad.cli.run import Settings


def agent(
    scenario: flags.OwnScenario = None,
    settings: Settings = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the one whose key is here.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Rows that stay on this host; - for standard input."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading --data as it grows and is rotated.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep its model here; by default in STATE/model."),
    ] = None,
    serve: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Answer /predict, /health and /metrics; by default on loopback.",
        ),
    ] = None,
    coordinator: flags.Coordinator = None,
    keys: flags.Keys = None,
    no_encrypt: flags.NoEncrypt = False,
    listen_address: flags.Listen = None,
    contact_address: flags.Contact = None,
    state: flags.State = None,
    wait: flags.Wait = None,
) -> None:
    """Run one node of a network that you start by hand."""
    from peergrad.base.process import run_service
    from peergrad.data.own_data import OwnData
    from peergrad.deploy.access import Options
    from peergrad.fleet.serving.server import AgentServer
    from peergrad.fleet.start_agent import start_agent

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
    if follow and data is None:
        raise InputError("--follow needs --data FILE.")
    own = None if data is None else OwnData(data, follow)
    title = "agent" if node is None else f"agent {node}"

    async def run() -> None:
        show = None if serve is None else AgentServer(serve).show
        await start_agent(options, node, own, out, show)

    raise typer.Exit(run_service(title, run))
