"""Which keys a process uses, where it finds the coordinator, and where it listens itself."""

import asyncio
import contextlib
import errno
import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from peergrad.base.errors import InputError, RunError
from peergrad.coordinator.keyring import PUBLIC, Keyring, user_key
from peergrad.protocol.addresses import ANY, ANY6, LOCAL, LOCAL6, Address
from peergrad.protocol.control import PATIENCE_S, Client, Look, NoAnswerError
from peergrad.protocol.coordinator_client import trouble
from peergrad.protocol.messages import Contact
from peergrad.protocol.sockets import KeyPair

DEFAULT_KEYS = Path("keys")
DEFAULT_PORT = 5700
_FIRST_TRY_S = 0.5


@dataclass(frozen=True)
class Options:
    """The flags of a process that is started by hand."""

    scenario: Path | None
    settings: list[str]
    keys: Path | None
    no_encrypt: bool
    listen_address: str | None
    contact_address: str | None
    state: Path | None
    coordinator: str | None = None
    wait_s: float | None = None


def find_keys(folder: Path | None) -> Keyring | None:
    if folder is None and not (DEFAULT_KEYS / PUBLIC).exists():
        return None
    folder = folder or DEFAULT_KEYS
    return Keyring.read(folder.parent if folder.is_file() else folder)


def coordinator_address(typed: str | None, keyring: Keyring | None = None) -> Address:
    text = typed or (keyring and keyring.public.address) or LOCAL
    host, port = Address.parse(text, "--coordinator")
    return Address({"": LOCAL, ANY: LOCAL, ANY6: LOCAL6}.get(host, host), port or DEFAULT_PORT)


class Access:
    def __init__(self, options: Options) -> None:
        if options.no_encrypt and options.keys:
            raise InputError("Give --keys or --no-encrypt, not both.")
        self.keyring = None if options.no_encrypt else find_keys(options.keys)
        self._confined = not (self.keyring or options.no_encrypt)
        self.coordinator = self._permitted(coordinator_address(options.coordinator, self.keyring))
        self._listen = self._typed(options.listen_address, "--listen-address")
        self._contact = self._typed(options.contact_address, "--contact-address")
        if self._contact.is_any:
            raise InputError("--contact-address needs the host that the others connect to.")
        if self._listen.host or self._listen.port:  # now, and not after a long wait
            _claim(Address(self._listen.host or LOCAL, self._listen.port))

    def own_keys(self, name: str | None, role: str = "monitor") -> KeyPair | None:
        """Those of the node with this name; with no name, those of the role."""
        if keyring := self.keyring:
            return keyring.of_role(role) if name is None else keyring.of_node(name)
        return user_key() if self._confined else None

    def of_coordinator(self) -> tuple[Address, Address]:
        """Where it listens, and where the others find it."""
        listen, contact, recorded = self._listen, self._contact, self.coordinator
        told = self.keyring is not None and self.keyring.public.address is not None
        local = self._confined or (told and recorded.is_loopback)
        port = listen.port or contact.port or recorded.port
        ipv6 = ":" in contact.host + (recorded.route() or recorded.host)
        default = (LOCAL6 if ipv6 else LOCAL) if local else (ANY6 if ipv6 else ANY)
        bound = _claim(Address(listen.host or default, port))
        own_name = os.uname().nodename if bound.is_any else bound.host
        host = contact.host or (recorded.host if told else own_name)
        return bound, Address(host, contact.port or port)

    def of_member(self, old: Address) -> tuple[Address, Address]:
        """As `of_coordinator`. By default: on the way to it, at the port of before a restart."""
        listen, contact = self._listen, self._contact
        route = self.coordinator.route() or old.host
        every = ANY6 if ":" in route + contact.host else ANY
        host = listen.host or (every if contact.host and not self._confined else route or LOCAL)
        bound = _claim(Address(host, listen.port or contact.port))
        if not bound.port:
            with contextlib.suppress(OSError):
                bound = Address(host, old.port).claimed()
        own = (route or LOCAL) if bound.is_any else bound.host
        return bound, Address(contact.host or own, contact.port)

    def _typed(self, text: str | None, flag: str) -> Address:
        return Address() if text is None else self._permitted(Address.parse(text, flag))

    def _permitted(self, address: Address) -> Address:
        if self._confined and address.host and not address.is_loopback:
            raise InputError(
                f"{address} is not on loopback, and there are no keys.\nMake some with "
                "`peergrad keys SCENARIO` and name them with --keys, or pass --no-encrypt."
            )
        return address


def _claim(address: Address) -> Address:
    try:
        return address.claimed()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise RunError(
                f"Cannot listen on {address}: the port is in use.\n"
                "Stop what holds it, or choose another with --listen-address."
            ) from None
        number = error.errno or 0
        cause = os.strerror(number) if number > 0 else "the name is not known"
        raise RunError(
            f"Cannot listen on {address}: {cause.lower()}.\nGive --listen-address an address of "
            "this host and a port over 1023. An outer address, as behind NAT, goes in "
            "--contact-address."
        ) from None


def connect(address: str, keys: Path | None) -> Client:
    """A client that the coordinator at HOST[:PORT] answers. The keys are in ./keys unless named."""
    keyring = find_keys(keys)
    coordinator = coordinator_address(address, keyring)
    contact = Contact(coordinator.endpoint, keyring and keyring.public.coordinator)
    own_keys = [keyring and keyring.of_role("owner")]
    if not keyring and coordinator.is_loopback:  # it is this user's own, or has --no-encrypt
        with contextlib.suppress(InputError):
            own_keys.insert(0, user_key())
    for patience_s, pair in product((_FIRST_TRY_S, PATIENCE_S), own_keys):
        with Client(contact, pair, patience_s) as trial, contextlib.suppress(NoAnswerError):
            trial.ask(Look())
            return Client(contact, pair)
    raise RunError(trouble(coordinator, asyncio.run(coordinator.probe()), keyring is not None))
