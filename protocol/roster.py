"""The roster: a fleet's members, links and settings, as its owner last changed them.

Each roster says the whole of its matter, so a node that was away needs only the latest. It is
signed, and holds its run and a number that only rises. So anyone may pass it on, and nobody can
make one up or bring an old one back.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import field
from typing import NamedTuple

import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError, RunError
from peergrad.base.records import record
from peergrad.protocol.packing import MalformedError, unpack
from peergrad.protocol.sockets import KeyPair

log = logging.getLogger("peergrad.roster")
MAX_ROSTER_BYTES = 2**20
MAX_CHANGES = 2**53


@record("Edges")
class Edges:
    """As in `Network`."""

    starts: Ints
    neighbours: Ints
    weights: Array
    positions: Array | None


class LinkSettings(NamedTuple):
    weight: float
    since: int


@record("Roster")
class Roster:
    """A node keeps its number for good. One that is retired has no links."""

    run: str
    number: int  # 0 is the fleet as it was founded, which nobody signs
    names: list[int | str]
    keys: list[str]  # none, where links are not encrypted
    edges: Edges
    #: For each link, the roster that made it or rekeyed an end. Its ledgers began then.
    since: Ints
    done: str = ""  # the last change, in words
    retired: list[int] = field(default_factory=list)
    revoked: list[str] = field(default_factory=list)  # keys
    former_links: list[tuple[int, int]] = field(default_factory=list)  # which faults may name
    addresses: dict[int, str] = field(default_factory=dict)  # as the coordinator last knew them
    laplacian_radius: float = 0.0
    settings: dict[str, float | str | None] = field(default_factory=dict)  # over the scenario's
    extensions: list[str] = field(default_factory=list)  # of the encoding: schemas, as JSON
    signed_at: float = 0.0  # by the owner's clock. It decides between the rosters of two runs
    courier: KeyPair | None = None  # as `keyring.courier_key` explains

    @property
    def members(self) -> dict[int, str | None]:
        """Each node that is not retired, with its key."""
        nodes = sorted(set(range(len(self.names))) - set(self.retired))
        return {node: self.keys[node] if self.keys else None for node in nodes}

    @property
    def named_keys(self) -> dict[str, str]:
        """Those of its members."""
        return {str(self.names[node]): key for node, key in self.members.items() if key}

    def links(self, node: int) -> dict[int, LinkSettings]:
        """By neighbour."""
        edges = self.edges
        span = slice(*edges.starts[node : node + 2])
        settings = map(LinkSettings, edges.weights[span].tolist(), self.since[span].tolist())
        return dict(zip(edges.neighbours[span].tolist(), settings, strict=True))

    def flaw(self) -> str | None:
        """What is inconsistent in it. A process that saved such a roster could not restart."""
        edges, nodes = self.edges, len(self.names)
        starts, far, links = edges.starts, edges.neighbours, edges.neighbours.size
        if starts.shape != (nodes + 1,) or len(self.keys) not in (0, nodes):
            return "its lists of nodes differ in length"
        members = self.members
        if not far.shape == edges.weights.shape == self.since.shape == (links,):
            return "its lists of links differ in length"
        if any(own.dtype.kind != "i" for own in (starts, far, self.since)):
            return "a count is not whole"
        if starts[0] or starts[-1] != links or starts.min() < 0 or (np.diff(starts) < 0).any():
            return "its links are not in order"
        pairs = [*zip(np.repeat(range(nodes), np.diff(starts)).tolist(), far.tolist(), strict=True)]
        if pairs != sorted({(b, a) for a, b in pairs if a != b and a in members}):
            return "a link does not join two members"
        if not all(0 <= a < b < nodes for a, b in self.former_links):
            return "a former link does not join two nodes"
        if not members or len(members) + len(self.retired) != nodes:
            return "it has no member, or retires a stranger"
        if len({*map(str, self.names)}) < nodes or {*members.values()} & {*self.revoked}:
            return "it repeats a name, or keeps a revoked key"
        if self.keys and len({*members.values()}) < len(members):
            return "two members have one key"
        if not (np.isfinite(edges.weights).all() and 0 <= self.laplacian_radius < np.inf):
            return "a weight is not finite"
        if edges.positions is not None and edges.positions.shape[:-1] != (nodes,):
            return "its positions are not its nodes'"
        return None if self.number < MAX_CHANGES else "its number is out of range"

    def shuts_out(self, node: int, key: str | None) -> str | None:
        """Why the process with this number and key is no member, if it isn't."""
        if key in self.revoked or (key is None and node in self.retired):
            if node in self.retired:
                return f"node {self.names[node]} was retired by the owner."
            return (
                f"the owner has replaced this key of node {self.names[node]}.\n"
                "Start it again with its new keys folder, and the same --state."
            )
        return None


@record("SignedRoster")
class SignedRoster:
    content: bytes  # a packed `Roster`
    signature: bytes  # empty, where links are not encrypted


@record("RosterNote")
class RosterNote:
    """Between agents: which roster the sender has, and that roster for one who may lack it."""

    sender: int
    address: str
    number: int
    asks: bool  # for a note in return
    signed: SignedRoster | None = None


class Rosters:
    """The latest roster that one process has accepted. `verify` raises for a forged one."""

    def __init__(
        self,
        verify: Callable[[SignedRoster], None],
        save: Callable[[SignedRoster], None],
        saved: SignedRoster | None = None,
    ) -> None:
        self._verify, self._save, self._unsaved = verify, save, False
        self.signed, self.latest = saved, _open(saved) if saved else None
        #: Called in turn with each new roster, once it is saved.
        self.followers: list[Callable[[Roster], None]] = []

    @property
    def number(self) -> int:
        return self.latest.number if self.latest else 0

    def accept(self, signed: SignedRoster, run: str) -> Roster:
        """An `InputError` if it is forged, old, or of another run."""
        roster = self._checked(signed, run)
        self._adopt(signed, roster)
        return roster

    def offer(self, signed: SignedRoster | None, run: str | None) -> None:
        """As `accept`, for one that was passed on: most of those are known already.

        With no `run`, another run's is taken too, if the owner signed it later.
        """
        if self._unsaved and self.signed:
            with suppress(RunError):
                self._save(self.signed)
                self._unsaved = False
        if signed is None or signed == self.signed:
            return
        try:
            roster = self._checked(signed, run)
        except InputError:
            return
        self._adopt(signed, roster)

    def _checked(self, signed: SignedRoster, run: str | None) -> Roster:
        self._verify(signed)
        roster, latest = _open(signed), self.latest
        if run not in (None, roster.run):
            raise InputError("this change was made for another run.")
        if latest and latest.run != roster.run:
            if roster.signed_at <= latest.signed_at:
                raise InputError("the owner has changed another run since.")
        elif roster.number <= self.number:
            raise InputError(
                f"this is change {roster.number}, and the fleet has had change {self.number}. "
                "A change is taken only once."
            )
        return roster

    def _adopt(self, signed: SignedRoster, roster: Roster) -> None:
        try:
            self._save(signed)
        except RunError as error:  # a full disk must not keep a retired key in
            log.warning("change %d holds, but is not saved yet: %s", roster.number, error)
            self._unsaved = True
        self.signed, self.latest = signed, roster
        for follow in self.followers:
            follow(roster)


def _open(signed: SignedRoster) -> Roster:
    try:
        roster = unpack(signed.content, Roster)
        if flaw := roster.flaw():
            raise MalformedError(flaw)
    except MalformedError as error:
        raise InputError(f"the fleet's roster cannot be read ({error}).") from None
    return roster
