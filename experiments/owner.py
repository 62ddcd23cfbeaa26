"""The owner's way in to a network that was started by hand."""

from pathlib import Path

from peergrad.experiments.byhand.access import coordinator_address, find_keys
from peergrad.protocol.control import Client
from peergrad.protocol.messages import Contact


def connect(address: str, keys: Path | None) -> Client:
    """A client of the coordinator at HOST[:PORT]. The keys are in ./keys unless named."""
    keyring = find_keys(keys)
    endpoint = coordinator_address(address, keyring).endpoint
    if keyring is None:
        return Client(Contact(endpoint))
    return Client(Contact(endpoint, keyring.public.coordinator), keyring.of_role("owner"))
