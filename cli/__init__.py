"""The `peergrad` command. Commands import what is heavy only when they run."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from peergrad.base.errors import InputError, PeergradError
from peergrad.base.install import explaining_missing_libraries
from peergrad.base.machine import flush_output, naming_limits
from peergrad.base.text import printable
from peergrad.base.version import VERSION

COMMANDS = (
    "run init data graph reproduce sweep compare watch fault report predict export "
    "coordinator agent monitor keys fleet"
)

app = typer.Typer(
    help="Decentralized online learning that you can run, watch and break.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS.split():
    app.command()(getattr(import_module(f"peergrad.cli.{_name}"), _name))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"peergrad {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Before NumPy loads. The arrays are small, and idle BLAS threads spin on the agents' cores.
    for library in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(library, "1")
    try:
        with naming_limits(), explaining_missing_libraries():
            try:
                app()
            finally:
                flush_output()
    except PeergradError as error:
        print(f"error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


@app.command(hidden=True)
def supervise() -> None:
    """Be a host's supervisor, on standard input and output. `run --hosts` calls this by ssh."""
    from peergrad.deploy.supervise import COMMAND

    # A fresh interpreter, or every agent would carry what the command line has loaded.
    os.execv(COMMAND[0], [*COMMAND, "--remote"])
