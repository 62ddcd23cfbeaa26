"""The coordinator's one job: tell each node its neighbours, their weights and their addresses."""

from dataclasses import dataclass, field

from peergrad.coordinator.network import Network
from peergrad.protocol.messages import Contact, Neighbourhood


@dataclass
class Directory:
    network: Network
    keys: list[str] | None = None  # each node's public key, where links are encrypted
    monitor: Contact | None = None
    addresses: dict[int, str] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return len(self.addresses) == self.network.nodes

    def neighbourhood(self, node: int) -> Neighbourhood:
        span = self.network.span(node)
        neighbours = self.network.neighbours[span].tolist()
        contacts = [
            Contact(self.addresses.get(other, ""), self.keys[other] if self.keys else None)
            for other in neighbours
        ]
        weights = self.network.weights[span].tolist()
        return Neighbourhood(self.network.nodes, neighbours, weights, contacts, self.monitor)
