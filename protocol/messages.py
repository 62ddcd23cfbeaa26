"""What agents say to the coordinator, the monitor and their launcher, and what they are told."""

from dataclasses import dataclass, field
from typing import Literal

from peergrad.learning.arrays import Array, Ints
from peergrad.protocol.faults import Fault

State = Literal["joining", "learning", "paused", "crashed", "diverged", "done"]
Ranges = list[tuple[int, int]]  # half-open


@dataclass(frozen=True)
class Contact:
    address: str
    key: str | None = None  # the public key, where links are encrypted


@dataclass(frozen=True)
class Register:
    """An agent's one request to the coordinator."""

    run: str
    node: int
    address: str


@dataclass(frozen=True)
class Neighbourhood:
    """The coordinator's answer: all that a node knows of the graph."""

    nodes: int
    neighbours: list[int]
    weights: list[float]
    contacts: list[Contact]  # the address is empty for a node that has not registered
    monitor: Contact | None = None


@dataclass(frozen=True)
class Refusal:
    reason: str


@dataclass(frozen=True)
class Listening:
    """A process tells its launcher where it can be reached."""

    address: str


@dataclass
class Traffic:
    """Estimates that one agent sent, and what became of those sent to it."""

    sent: int = 0
    bytes: int = 0
    delivered: int = 0
    late: int = 0  # among the delivered
    corrupt: int = 0  # among the rejected
    duplicates: int = 0  # further copies, which are not counted as delivered
    rejected: int = 0  # frames of any kind and origin


@dataclass(frozen=True)
class Report:
    """To the monitor, which may lose it. An estimate comes only at the rounds that it scores."""

    run: str
    node: int
    incarnation: int
    state: State
    round: int
    seconds: float
    consumed: Ranges  # the latest steps of its stream
    #: One row for each incoming link: neighbour, heard lately (0 or 1), delivered, lost, bytes,
    #: the sum of their delays in rounds, and in seconds.
    links: Array
    estimate: Array | None = None
    scores: dict[str, float] = field(default_factory=dict)  # an agent's own, on private data


@dataclass(frozen=True)
class Progress:
    """To the launcher, reliably. `consumed`, `clocks` and the trace go on from the last one."""

    node: int
    state: State
    round: int
    seconds: float
    traffic: Traffic
    consumed: Ranges
    clocks: Array  # in async mode, the step index i of each consumed step
    traced_rounds: Ints
    trace: Array  # the iterate before each of those rounds
    estimate: Array | None = None  # once it is done, and when it is stopped


@dataclass(frozen=True)
class Notice:
    """A line for the event log."""

    event: str
    node: int
    round: int
    neighbour: int | None = None


@dataclass(frozen=True)
class Snapshot:
    """All that a node needs to go on from the end of a round."""

    node: int
    incarnation: int
    round: int
    steps: int
    seconds: float
    peers: Ints  # each neighbour's incarnation, for which the ledgers hold
    tally: Ints | None
    state: dict[str, Array]


@dataclass(frozen=True)
class Steer:
    """The whole of what may change during a run, so that repeating it does no harm."""

    faults: tuple[Fault, ...] = ()
    pace: float | None = None
    held: bool = False


@dataclass(frozen=True)
class Stop:
    """Give your last word, and exit."""
