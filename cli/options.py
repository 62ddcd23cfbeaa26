"""The flags that the hand-started processes have in common. Nothing heavy is imported here."""

from pathlib import Path
from typing import Annotated

import typer

OwnScenario = Annotated[
    Path | None,
    typer.Argument(help="This host's copy of the scenario; needed only if it names files."),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST[:PORT]", help="By default the one in the keys, or this host."),
]
Keys = Annotated[
    Path | None, typer.Option(metavar="DIR", help="From `peergrad keys`; by default ./keys.")
]
NoEncrypt = Annotated[
    bool, typer.Option("--no-encrypt", help="Use no key at all: anyone who can connect is let in.")
]
Listen = Annotated[str | None, typer.Option(metavar="[HOST][:PORT]", help="Where to listen.")]
Contact = Annotated[
    str | None,
    typer.Option(metavar="HOST[:PORT]", help="Where others reach it, as behind NAT."),
]
State = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep what a restart needs to rejoin the run.")
]
Wait = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        min=0,
        help="How long to bear with a port that is out of reach. By default 8, and without end "
        "for a coordinator that has not started.",
    ),
]
Prometheus = Annotated[
    str | None,
    typer.Option(metavar="[HOST:]PORT", help="Serve live metrics; on loopback by default."),
]
