"""What a launcher and a host's supervisor say to each other. A child is known by its name."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["agent", "coordinator", "monitor", "probe"]


@dataclass(frozen=True)
class Start:
    """The child's packed job follows, as a message of its own."""

    name: str
    role: Role


@dataclass(frozen=True)
class Tell:
    """Pass on the message that follows."""

    name: str


@dataclass(frozen=True)
class Kill:
    name: str


@dataclass(frozen=True)
class LoadSparse:
    """Import scipy.sparse now, so that the agents share it."""


@dataclass(frozen=True)
class Pulse:
    """Goes both ways between hosts, to renew the lease."""

    door: tuple[str, int] | None = None  # where to knock when the launcher falls silent


@dataclass(frozen=True)
class Ready:
    """The supervisor's first message."""

    pid: int
    address: str | None = None  # at which the launcher reached its host, if that is known


@dataclass(frozen=True)
class Started:
    name: str
    pid: int


@dataclass(frozen=True)
class Said:
    """A child's message follows."""

    name: str


@dataclass(frozen=True)
class Logged:
    name: str
    text: str


@dataclass(frozen=True)
class Exited:
    name: str
    status: int  # negative for a signal


@dataclass(frozen=True)
class Failure:
    """A child's last word."""

    reason: str
