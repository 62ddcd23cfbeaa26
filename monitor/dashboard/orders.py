"""What each key asks of the run, given the node or link that is chosen."""

from collections import deque

from peergrad.coordinator.network import Network
from peergrad.learning.errors import InputError
from peergrad.monitor.dashboard.picture import Link, Picture
from peergrad.protocol.control import Entry, Heal, Inject, Name, Order, Pace
from peergrad.protocol.faults import Fault

PACES = [lead * 10.0**power for power in range(-1, 6) for lead in (1, 2, 5)]


class Orders:
    def __init__(self, picture: Picture, node: int | None, link: Link | None) -> None:
        """A link is chosen only while the table of links is shown."""
        if picture.network is None or node is None:
            raise InputError("The run has not begun.")
        self._picture, self._network, self._node, self._link = picture, picture.network, node, link

    def kill(self) -> Order:
        dead = self._picture.nodes()[self._node].state == "dead"
        if dead or self._open("crash", (self._node,)):
            raise InputError(f"Node {self._names(self._node)[0]} is dead already: r restarts it.")
        return self._on_nodes("crash", self._node)

    def restart(self) -> Order:
        return Heal(nodes=self._names(self._node))

    def pause(self) -> Order:
        return self._undoing("pause", (self._node,)) or self._on_nodes("pause", self._node)

    def isolate(self) -> Order:
        return self._undoing("partition", (self._node,)) or self._on_nodes("partition", self._node)

    def partition(self) -> Order:
        side = _half(self._network, self._node)
        return self._undoing("partition", side) or self._on_nodes("partition", *side)

    def cut(self) -> Order:
        """The chosen link; or one more link of the chosen node."""
        if self._link and (undoing := self._undoing("cut", links=(self._link,))):
            return undoing
        own = (
            [self._link]
            if self._link
            else [link for link in self._picture.links() if self._node in link]
        )
        cut = self._picture.cut()
        whole = [link for link in own if link not in cut and not self._open("cut", links=(link,))]
        if not whole:
            raise InputError("Nothing is left to cut here: h heals everything.")
        return Inject({"kind": "cut", "links": [[*self._names(*whole[0])]]})

    def heal(self) -> Order:
        return Heal()

    @property
    def target(self) -> str:
        """Of a loss or a delay."""
        return "link {}-{}".format(*self._names(*self._link)) if self._link else "every link"

    def weather(self, entry: Entry) -> Order:
        """Set the loss or the delay, in place of what was set before. Zero takes it away."""
        if not any(entry.get(key) for key in ("probability", "min", "max")):
            if undoing := self._undoing(str(entry["kind"]), links=self._link and (self._link,)):
                return undoing
            raise InputError(f"No {entry['kind']} is set on {self.target}.")
        links: Entry = {"links": [[*self._names(*self._link)]]} if self._link else {}
        return Inject(links | entry, replacing=True)

    def _names(self, *nodes: int) -> list[Name]:
        return [self._network.names[node] for node in nodes]

    def _on_nodes(self, kind: str, *nodes: int) -> Inject:
        return Inject({"kind": kind, "nodes": [*self._names(*nodes)]})

    def _open(
        self, kind: str, nodes: tuple[int, ...] | None = None, links: tuple[Link, ...] | None = None
    ) -> list[Fault]:
        """Such faults that are in force or about to be, and that nobody has healed."""
        picture = self._picture
        soon = picture.round + max(picture.rounds_per_s, picture.situation.pace or 0, 10)
        return [
            fault
            for fault in (each.fault for each in picture.situation.faults)
            if (fault.kind, fault.nodes, fault.links) == (kind, nodes, links)
            and fault.in_force(soon, picture.seconds + 1)
        ]

    def _undoing(
        self, kind: str, nodes: tuple[int, ...] | None = None, links: tuple[Link, ...] | None = None
    ) -> Heal | None:
        numbers = [fault.key for fault in self._open(kind, nodes, links)]
        return Heal(numbers) if numbers else None


def change_pace(picture: Picture, faster: bool) -> Pace:
    pace = picture.situation.pace
    if faster:
        return Pace(next((step for step in PACES if pace and step > pace), None))
    present = pace or picture.rounds_per_s or 200
    if picture.rounds_per_s and present > 2 * picture.rounds_per_s:  # it never reached that pace
        present = 2 * picture.rounds_per_s
    return Pace(max((step for step in PACES if step < present), default=PACES[0]))


def _half(network: Network, first: int) -> tuple[int, ...]:
    """The half of the nodes that is nearest to `first`."""
    side, frontier = {first}, deque([first])
    while frontier:
        for neighbour in network.neighbours[network.span(frontier.popleft())].tolist():
            if neighbour not in side and len(side) < network.nodes // 2:
                side.add(neighbour)
                frontier.append(neighbour)
    return tuple(sorted(side))
