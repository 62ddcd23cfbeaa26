"""`peergrad keys`"""

from pathlib import Path
from typing import Annotated

import typer

from peergrad.cli.run import Settings


def keys(
    scenario: Annotated[Path | None, typer.Argument(help="A scenario's TOML file.")] = None,
    settings: Settings = None,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Where it will be, so that nobody need be told."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder to make.")] = Path("keys"),
    node: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make only this node's secret, for `peergrad fleet`."),
    ] = None,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Bring the owner's keys of release 0.1 up to date.")
    ] = False,
) -> None:
    """Make the keys for a network that you start by hand."""
    from peergrad.base.errors import InputError
    from peergrad.base.text import printable
    from peergrad.coordinator.keyring import PUBLIC, Keyring, create_own_key, node_holder
    from peergrad.deploy.access import coordinator_address
    from peergrad.fleet.owner import upgrade_keys
    from peergrad.fleet.start_coordinator import network_of
    from peergrad.scenario import load_scenario

    if (upgrade or node is not None) and (scenario or settings or coordinator):
        raise InputError(f"{'--upgrade' if upgrade else '--node'} takes only --out, the folder.")
    if upgrade:
        upgrade_keys(out)
        typer.echo(printable(f"Wrote {out / PUBLIC}. Copy it into the keys folder of every host."))
        return
    if node is not None:
        public = create_own_key(out, node)
        text = f"Wrote {out}. Send {public.name} to the owner, for `peergrad fleet --public-key`."
        typer.echo(printable(text))
        return
    names = network_of(load_scenario(scenario, settings or [])).names
    Keyring.create(out, names, coordinator and str(coordinator_address(coordinator)))
    first, last = (f"{node_holder(name)}.key" for name in (names[0], names[-1]))
    text = (
        f"Wrote {out}. Give each host {PUBLIC} and its own secret, in a folder called keys:\n"
        f"  {first} to {last}, for `peergrad agent`\n"
        "  coordinator.key and monitor.key\n"
        "  owner.key, for `peergrad fleet`, `watch` and `fault`"
    )
    typer.echo(printable(text, keep_lines=True))
