"""`peergrad run`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from peergrad.cli.options import Prometheus

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as model.rho=0.1."),
]
Data = Annotated[str | None, typer.Option(help="A data file, or a named set.")]
Nodes = Annotated[int | None, typer.Option(help="The number of nodes.")]
Rounds = Annotated[int | None, typer.Option(help="The number of rounds.")]
Engine = Annotated[str | None, typer.Option(help="live, sim or batch.")]


def short_keys(data: Data, nodes: Nodes, rounds: Rounds, engine: Engine) -> dict[str, Any]:
    flags = {"data.source": data, "graph.nodes": nodes, "rounds": rounds, "engine": engine}
    return {key: value for key, value in flags.items() if value is not None}


def run(
    scenario: Annotated[Path | None, typer.Argument(help="A scenario's TOML file.")] = None,
    settings: Settings = None,
    data: Data = None,
    nodes: Nodes = None,
    rounds: Rounds = None,
    engine: Engine = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default in runs/.")] = None,
    headless: Annotated[bool, typer.Option("--headless", help="No dashboard.")] = False,
    resume: Annotated[
        Path | None, typer.Option(help="Go on with the run in this folder; with --rounds, further.")
    ] = None,
    hosts: Annotated[
        str | None, typer.Option(help="Hosts to spread the nodes over by ssh: a,b,c or a file.")
    ] = None,
    encrypt: Annotated[
        bool | None,
        typer.Option(
            "--encrypt/--no-encrypt",
            help="Use TCP, with keys or open to all. By default, only you get in.",
        ),
    ] = None,
    prometheus: Prometheus = None,
) -> None:
    """Run a scenario. With no file and no --data, run the diffusion paper's setting."""
    from peergrad.cli import run_terminal

    overrides = short_keys(data, nodes, rounds, engine)
    request = run_terminal.RunRequest(
        scenario, settings or [], overrides, out, headless, resume, hosts, encrypt, prometheus
    )
    raise typer.Exit(run_terminal.run(request))
