"""`peergrad watch`"""

from pathlib import Path
from typing import Annotated

import typer

RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run folder, or the control address of a hand-started network."
    ),
]
KeysOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder with the owner's key, for an address."),
]


def watch(run: RunArgument, keys: KeysOption = None) -> None:
    """Attach the dashboard to a running run, or replay a finished one."""
    from peergrad.experiments import attach

    attach.watch(run, keys)
