"""What a launcher and a host's supervisor say to each other. A child is known by its name."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["agent", "coordinator", "monitor"]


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
class Lease:
    """End everything unless another lease comes within this time: the launcher is out of reach."""

    seconds: int


@dataclass(frozen=True)
class Ready:
    """The supervisor's first word."""

    pid: int
    version: str
    #: The address that the launcher's ssh connection came from and went to, if there is one.
    connection: tuple[str, str] | None = None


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
