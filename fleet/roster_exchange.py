"""An agent's part in a change of the fleet: it passes the roster on, and changes its links.

A link that the roster drops is dropped at once. One that it makes is used only when the other end
is known to have that roster too: by then that end admits this key, and has no older ledger.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from peergrad.agents.service import AgentService
from peergrad.fleet.encoding_exchange import EncodingExchange
from peergrad.protocol.messages import Contact, Neighbourhood
from peergrad.protocol.roster import LinkSettings, Roster, RosterNote, Rosters

FIRST_REPEAT_S, LAST_REPEAT_S = 0.05, 10.0  # between two notes to a neighbour that doesn't answer
_UNKNOWN = -1
_NO_KEY = ""  # in place of a revoked one: nobody can show it


class RosterExchange:
    def __init__(
        self, service: AgentService, notes: EncodingExchange, rosters: Rosters, node: int
    ) -> None:
        self._service, self._notes, self._rosters, self._node = service, notes, rosters, node
        self._known: dict[int, int] = {}  # the number of each node's roster
        self._linked: dict[int, int] = {}  # the `since` of each link that the agent uses
        self._assumed = 0  # of a node that has not said
        self._revoked: set[str] = set()  # in another run, whose roster it cannot take
        self._news = asyncio.Event()
        notes.on_roster_note = self._hear
        rosters.followers.append(self._admit)
        if rosters.latest:
            self._admit(rosters.latest)

    def _admit(self, roster: Roster) -> None:
        """Any member may connect, since one that was away still turns to its old neighbours."""
        self._notes.addresses = roster.addresses | self._notes.addresses
        self._admit_only(roster.members, roster.links(self._node))

    def shut_out(self, keys: list[str]) -> None:
        if not self._revoked.issuperset(keys):
            self._revoked.update(keys)
            self._admit_only(self._notes.senders, [*self._service.keys])

    def _admit_only(self, members: dict[int, str | None], neighbours: Iterable[int]) -> None:
        members = {node: _NO_KEY if key in self._revoked else key for node, key in members.items()}
        self._service.admit({other: members[other] for other in neighbours}, members)
        self._notes.senders = members
        self._news.set()

    def first_neighbourhood(self, told: Neighbourhood, was_away: bool) -> Neighbourhood:
        """To start with. Its new incarnation resets every link, so all can be used at once."""
        self._assumed = _UNKNOWN if was_away else 0
        self._told = replace(told, monitor=None)
        self._founding = dict(zip(told.neighbours, told.weights, strict=True))
        self._linked = {other: link.since for other, link in self._links().items()}
        return self._neighbourhood()

    def _links(self) -> dict[int, LinkSettings]:
        if roster := self._rosters.latest:
            return roster.links(self._node)
        return {
            other: LinkSettings(self._founding.get(other, 0.0), 0) for other in self._service.keys
        }

    def _neighbourhood(self) -> Neighbourhood:
        addresses, keys, links = self._notes.addresses, self._service.keys, self._links()
        return replace(
            self._told,
            neighbours=[*self._linked],
            weights=[links[other].weight for other in self._linked],
            contacts=[
                Contact("" if keys[other] == _NO_KEY else addresses.get(other, ""), keys[other])
                for other in self._linked
            ],
        )

    async def keep_up(self) -> None:
        """For ever, once the agent has started."""
        pause_s = FIRST_REPEAT_S
        while True:
            if self._news.is_set():
                self._news.clear()
                self._relink()
                pause_s = FIRST_REPEAT_S
            number, keys = self._rosters.number, self._service.keys
            unsure = [other for other in keys if self._known.get(other, self._assumed) != number]
            for other in unsure:
                self._tell(other, asks=True)
            pause_s = min(1.3 * pause_s, LAST_REPEAT_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause_s if unsure else None):
                    await self._news.wait()

    def _tell(self, other: int, asks: bool) -> None:
        rosters = self._rosters
        signed = rosters.signed if self._known.get(other, rosters.number) < rosters.number else None
        note = RosterNote(self._node, self._service.address, rosters.number, asks, signed)
        self._notes.send(other, note)

    def _hear(self, note: RosterNote) -> None:
        self._rosters.offer(note.signed, self._notes.run)
        if self._known.get(note.sender) != note.number:
            self._known[note.sender] = note.number
            self._news.set()
        if note.asks:
            self._tell(note.sender, asks=False)

    def _relink(self) -> None:
        roster, agent, keys = self._rosters.latest, self._service.agent, self._service.keys
        if not (roster or self._revoked):
            return
        links = self._links()
        kept = {other for other, link in links.items() if self._linked.get(other) == link.since}
        kept -= {own.number for own in agent.neighbours.peers if own.key != keys.get(own.number)}
        fixed = self._told.mixing is not None  # its phases name each link by its place
        self._linked = {
            other: link.since
            for other, link in links.items()
            if fixed or other in kept or self._known.get(other, _UNKNOWN) >= link.since
        }
        radius = roster.laplacian_radius if roster else agent.spec.laplacian_radius
        agent.relink(self._neighbourhood(), kept, radius, time.monotonic())
        self._service.runtime.relink()
