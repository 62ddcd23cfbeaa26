"""The `peergrad` command. Commands import what is heavy only when they run."""

import os
import sys

import typer

from peergrad.experiments.commands.graph import graph
from peergrad.experiments.commands.init import init
from peergrad.experiments.commands.run import run
from peergrad.learning.errors import InputError, PeergradError

app = typer.Typer(
    help="Decentralized online learning that you can run, watch and break.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)
app.command()(init)
app.command()(graph)


@app.callback()
def _options() -> None:
    pass


def main() -> None:
    # Before NumPy loads. The arrays are small, and idle BLAS threads spin on the agents' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except PeergradError as error:
        from peergrad.monitor.text import printable

        print(f"error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
