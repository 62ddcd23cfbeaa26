"""Notes between agents, on the encoding and the roster. They share the agent's one port."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import zmq

from peergrad.agents.runtime import Receiver
from peergrad.base.errors import InputError, RunError
from peergrad.data.encoding.revising import Revision
from peergrad.protocol.membership import MAX_MESSAGE_BYTES, Agreed, EncodingNote, Share, Start
from peergrad.protocol.messages import Contact
from peergrad.protocol.packing import Bytes, MalformedError, pack, unpack
from peergrad.protocol.roster import RosterNote
from peergrad.protocol.sockets import Socket, Sockets, readable

PROBE_S = 0.25
MAX_LACK_CHARS = 400
NOTE_PREFIX = b"noteNOTE"  # no frame starts so: it would have a header of a gigabyte


class EncodingExchange:
    """It answers whoever asks, before the agent learns and all the while that it does."""

    def __init__(
        self, sockets: Sockets, node: int, address: str, keys: dict[int, str | None]
    ) -> None:
        """`keys` has an entry for each neighbour."""
        self._sockets, self._node, self._address, self._keys = sockets, node, address, keys
        self._links: dict[int, tuple[str, str | None, Socket]] = {}
        self.senders = keys  # all who may send a note
        self.on_roster_note: Callable[[RosterNote], None] = lambda _: None
        self.run, self.start = "", Start()
        self.agreed: Agreed | None = None
        self.revision = Revision()  # the one in `agreed`
        self.shares: dict[int, Share] = {}  # of this node, and of those below it in the tree
        self.lack = ""  # what the tree's root is waiting for, as far as known
        self.pause_s = 0.0  # between two askings, as the wait grows long
        self._askers: set[int] = set()  # that still lack it
        self.addresses: dict[int, str] = {}
        self.reached = False

    def before(self, receive: Receiver) -> Receiver:
        """A receiver that takes out the notes, and passes on the rest."""

        def sort(data: Bytes, now: float, key: str | None = None) -> None:
            if not self.take(data, key):
                receive(data, now, key)

        return sort

    def take(self, data: Bytes, key: str | None) -> bool:
        """Whether it was a note."""
        self.reached = True
        if data[: len(NOTE_PREFIX)] != NOTE_PREFIX:
            return False
        try:
            note: EncodingNote | RosterNote = unpack(
                data[len(NOTE_PREFIX) :], EncodingNote, RosterNote
            )  # type: ignore[assignment]
        except MalformedError:
            return False
        is_known = self.senders.get(note.sender, "") in (None, key)
        if not (is_known and note.address.startswith("tcp://")):
            return False
        self.addresses[note.sender] = note.address
        if isinstance(note, RosterNote):
            self.on_roster_note(note)
            return True
        same_run = bool(self.run) and note.run == self.run
        if same_run and note.agreed:
            self.settle(note.agreed)
        elif same_run and self.agreed is None:
            if note.waiting and (self.start.late or note.sender == self.start.parent):
                self.lack = note.waiting[:MAX_LACK_CHARS]
            self.shares |= {share.node: share for share in note.shares if share.node != self._node}
        if note.asks:
            agreed = self.agreed if same_run else None
            if same_run:
                self._askers.add(note.sender)
            self._answer(note.sender, agreed)
        return True

    def settle(self, agreed: Agreed) -> None:
        """Those that have asked may not ask again for long."""
        if not (self.agreed or agreed.statistics or agreed.problem):
            return
        self.agreed = self.agreed or agreed
        with contextlib.suppress(InputError):
            self.revise(Revision.of_text(agreed.revision))
        while self._askers:
            self._answer(self._askers.pop(), self.agreed)

    def revise(self, revision: Revision) -> None:
        if self.agreed and revision.is_later_than(self.revision):
            self.revision, self.agreed = revision, replace(self.agreed, revision=revision.text)
            self.tell_revision()

    def tell_revision(self) -> None:
        for node in self._keys:
            self._answer(node, Agreed(revision=self.revision.text))

    def _answer(self, node: int, agreed: Agreed | None) -> None:
        self._tell(node, agreed=agreed, waiting="" if self.agreed else self.lack)

    def _tell(self, node: int, asks: bool = False, **news: Any) -> None:
        self.send(node, EncodingNote(self._node, self._address, self.run, asks, **news))

    async def answer(self, inbox: Socket, encrypted: bool) -> None:
        """Until the runtime takes the socket over. Hellos that come early are sent again."""
        ask_at = 0.0
        while True:
            if not self.reached and time.monotonic() > ask_at:
                ask_at = time.monotonic() + PROBE_S
                self.ask_all()
            if await readable(inbox, PROBE_S):
                frame = inbox.recv(copy=False)
                self.take(frame.buffer, str(frame.get("User-Id")) if encrypted else None)

    def ask_all(self) -> None:
        for node in self._keys:
            self._tell(node, asks=True)

    def pass_shares(self, parent: int) -> None:
        self._tell(parent, shares=[*self.shares.values()])

    def hang_up(self) -> None:
        """An agent at work needs a link only to a neighbour that asks."""
        while self._links:
            self._links.popitem()[1][2].close(linger=500)

    def send(self, node: int, note: EncodingNote | RosterNote) -> None:
        if not (address := self.addresses.get(node)) or self.senders.get(node, "") == "":
            return
        key, link = self.senders[node], self._links.get(node)
        with contextlib.suppress(zmq.Again, RunError):  # it will be asked, or ask, again
            if link is None or link[:2] != (address, key):
                if link:
                    self._links.pop(node)[2].close()
                socket = self._sockets.connect(zmq.PUSH, Contact(address, key), MAX_MESSAGE_BYTES)
                link = self._links[node] = (address, key, socket)
            link[2].send(NOTE_PREFIX + pack(note), zmq.NOBLOCK)
