"""A host as the user describes it, and a way to start a supervisor there."""

from dataclasses import dataclass
from typing import Protocol

from peergrad.deploy.fleet import HOME
from peergrad.deploy.host import Host


@dataclass(frozen=True)
class Site:
    name: str
    slots: int = 1
    user: str | None = None
    port: int | None = None  # ssh's
    command: str | None = None  # the path of peergrad there
    prefix: str | None = None  # shell text to put before it
    address: str | None = None  # at which the other hosts reach it
    ports: tuple[int, int] | None = None  # the first and the last that it may listen on
    timeout_s: int = 8  # for the login

    @property
    def is_home(self) -> bool:
        """This machine needs no login."""
        return self.name == HOME and not (self.user or self.port or self.command or self.prefix)


class Carrier(Protocol):
    def open(self, host: Host, site: Site) -> None:
        """Start the site's supervisor, without waiting for it."""

    def explain(self, site: Site, status: int | None, words: str) -> tuple[str, str]:
        """The cause and the mend, when no supervisor greeted. With no status, time ran out."""
