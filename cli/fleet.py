"""`peergrad fleet`"""

from pathlib import Path
from typing import Annotated

import typer

from peergrad.base.errors import InputError
from peergrad.cli import options as flags


def fleet(
    coordinator: Annotated[str, typer.Argument(metavar="HOST:PORT", help="The coordinator's.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="CHANGE", help="With none, list the members.")
    ] = None,
    neighbours: Annotated[
        str | None, typer.Option(metavar="A,B", help="For add: whom the node talks to.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For add and rekey: its host's keys folder.")
    ] = None,
    public_key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="From `peergrad keys --node` on the node's own host."),
    ] = None,
    keys: flags.Keys = None,
) -> None:
    """Change a running fleet's members, links or settings. It keeps its model.

    \b
      peergrad fleet HOST:PORT list
      peergrad fleet HOST:PORT add gw7 --neighbours 0,3 --out gw7-keys
      peergrad fleet HOST:PORT retire 2
      peergrad fleet HOST:PORT rekey 1 --out new-keys
      peergrad fleet HOST:PORT link 0 gw7           also: unlink
      peergrad fleet HOST:PORT set model.rho=0.001  also: algorithm.step, .mu, .floor
      peergrad fleet HOST:PORT set data.missing=-999  also: data.drop, model.class_weight
      peergrad fleet HOST:PORT extend schema.toml   new categories, ranges and classes
    """
    from peergrad.base.text import printable, shown
    from peergrad.deploy.access import connect, coordinator_address, find_keys
    from peergrad.fleet.owner import FleetOwner

    words = words or ["list"]
    if (neighbours and words[0] != "add") or (
        (out or public_key) and words[0] not in ("add", "rekey")
    ):
        raise InputError("--neighbours goes with add; --out and --public-key, with add or rekey.")
    with connect(coordinator, keys) as client:
        owner = FleetOwner(client, find_keys(keys), str(coordinator_address(coordinator)))
        match words:
            case ["list"]:
                lines = owner.listing()
            case ["add", name]:
                ends = [end.strip() for end in (neighbours or "").split(",") if end.strip()]
                lines = owner.add(name, [*dict.fromkeys(ends)], out, public_key)
            case ["retire", name]:
                lines = owner.retire(name)
            case ["rekey", name]:
                lines = owner.rekey(name, out, public_key)
            case ["link", one, other]:
                lines = owner.link(one, other)
            case ["unlink", one, other]:
                lines = owner.unlink(one, other)
            case ["set", *settings] if settings:
                lines = owner.tune(settings)
            case ["extend", file]:
                lines = owner.extend(Path(file))
            case _:
                raise InputError(
                    f"{shown(' '.join(words))} is no change. Give list, add NAME, retire NAME, "
                    "rekey NAME, link A B, unlink A B, set KEY=VALUE, or extend FILE."
                )
    print(*map(printable, lines), sep="\n")
