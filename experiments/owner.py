"""The owner's way in to a network that was started by hand."""

import asyncio
from contextlib import ExitStack
from pathlib import Path

from peergrad.experiments.byhand.access import coordinator_address, find_keys
from peergrad.learning.errors import RunError
from peergrad.protocol.control import Client, Look, NoAnswerError
from peergrad.protocol.liaison import trouble
from peergrad.protocol.messages import Contact


def connect(address: str, keys: Path | None) -> Client:
    """A client that the coordinator at HOST[:PORT] answers. The keys are in ./keys unless named."""
    keyring = find_keys(keys)
    coordinator = coordinator_address(address, keyring)
    contact = Contact(coordinator.endpoint, keyring and keyring.public.coordinator)
    with ExitStack() as unless_answered:
        client = unless_answered.enter_context(
            Client(contact, keyring and keyring.of_role("owner"))
        )
        try:
            client.ask(Look())
        except NoAnswerError:
            finding = asyncio.run(coordinator.probe())
            raise RunError(trouble(coordinator, finding, keyring is not None)) from None
        unless_answered.pop_all()
    return client
