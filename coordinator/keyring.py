"""The key files of a network that is started by hand.

A folder holds `public.json`, which every host gets, and one `NAME.key` for each secret.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, final
from urllib.parse import quote, unquote

import zmq
from nacl.bindings import crypto_scalarmult_ed25519_base
from nacl.signing import SigningKey
from zmq.utils import z85

from peergrad.base.errors import InputError, PeergradError
from peergrad.base.files import lock, private_folder, replacing, unlock, writing
from peergrad.protocol.sockets import KeyPair

FORMAT = 1
PUBLIC = "public.json"
ROLES = ("coordinator", "monitor", "owner")
MAX_BYTES = 64 * 2**20
UPGRADE = (
    f"Run `peergrad keys --upgrade` where owner.key is, copy its {PUBLIC} to every host, "
    "and restart them."
)


def node_holder(name: object) -> str:
    """The stem of a node's key file. Its name may hold anything, a slash included."""
    return f"node-{quote(str(name), safe='')}"


@dataclass(frozen=True)
class PublicKeys:
    coordinator: str
    monitor: str
    owner: str
    nodes: dict[str, str]  # by name
    address: str | None = None  # the coordinator's
    signers: list[str] = field(default_factory=list)  # Ed25519 keys that check a roster
    courier: str | None = None  # see `courier_key`


def signing_key(owner: KeyPair) -> SigningKey:
    return SigningKey(_derived(owner, b"peergrad signing"))


def courier_key(owner: KeyPair) -> KeyPair:
    """Every roster holds this pair, which can do nothing but hand a roster to the coordinator.

    One that has lost its state knows the founders' keys alone, and would let no other member in.
    """
    return KeyPair.of(_text(_derived(owner, b"peergrad courier")))


def _derived(owner: KeyPair, purpose: bytes) -> bytes:
    """So that owner.key, and any backup of it, stays the owner's only secret."""
    secret = z85.decode(owner.secret.encode())
    return hashlib.blake2b(key=secret, person=purpose, digest_size=32).digest()


def _with_owner(public: PublicKeys, owner: KeyPair) -> PublicKeys:
    signer = _text(bytes(signing_key(owner).verify_key))
    return replace(public, signers=[signer], courier=courier_key(owner).public)


def _text(key: bytes) -> str:
    return str(z85.encode(key).decode())


@final
@dataclass(frozen=True)
class Keyring:
    folder: Path
    public: PublicKeys

    @classmethod
    def create(cls, folder: Path, names: Sequence[object], address: str | None) -> Self:
        pairs = {holder: KeyPair.generate() for holder in (*ROLES, *map(node_holder, names))}
        nodes = {str(name): pairs[node_holder(name)].public for name in names}
        coordinator, monitor, owner = (pairs[role].public for role in ROLES)
        public = _with_owner(
            PublicKeys(coordinator, monitor, owner, nodes, address), pairs["owner"]
        )
        _write_folder(folder, pairs, PUBLIC, asdict(public))
        return cls(folder, public)

    def write_for_node(self, name: str, pair: KeyPair | None) -> list[Path]:
        """The files of one host's folder. With no `pair`, that host has made its own secret."""
        pairs = {node_holder(name): pair} if pair else {}
        return _write_folder(self.folder, pairs, PUBLIC, asdict(self.public))

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / PUBLIC
        content = _read(path)
        try:
            roles = {role: _key(content[role]) for role in ROLES}
            nodes = {name: _key(key) for name, key in content["nodes"].items()}
            signers = [*map(_key, content.get("signers", ()))]
            courier = content.get("courier") and _key(content["courier"])
        except (ValueError, LookupError, AttributeError, TypeError):
            raise _damaged(path) from None
        address = content.get("address") and str(content["address"])
        public = PublicKeys(**roles, nodes=nodes, address=address, signers=signers, courier=courier)
        return cls(folder, public)

    def upgraded(self) -> Self:
        """The migration of release 0.1's keys, which had no signing key. It needs owner.key."""
        if self.public.signers:
            return self
        public = _with_owner(self.public, owner := self.of_role("owner"))
        # Its rosters verify under the CURVE secret's Ed25519 key, with the sign bit off.
        key = crypto_scalarmult_ed25519_base(z85.decode(owner.secret.encode()))
        earlier = _text(key[:-1] + bytes([key[-1] & 0x7F]))
        return replace(self, public=replace(public, signers=[*public.signers, earlier]))

    def write_public(self) -> None:
        _write(self.folder / PUBLIC, asdict(self.public))

    def own_nodes(self) -> list[str]:
        """The names of the nodes whose secrets are here."""
        stems = (path.stem.removeprefix("node-") for path in self.folder.glob("node-*.key"))
        return sorted(map(unquote, stems))

    def of_role(self, role: str) -> KeyPair:
        return self._pair(role, getattr(self.public, role))

    def of_node(self, name: str) -> KeyPair:
        return self._pair(node_holder(name), self.in_order([name])[0])

    def in_order(self, names: Sequence[object]) -> list[str]:
        """The public keys of these nodes."""
        try:
            return [self.public.nodes[str(name)] for name in names]
        except KeyError as error:
            raise InputError(
                f"{self.folder / PUBLIC} has no key for node {error}.\n"
                "Check the name, or make keys for this graph with `peergrad keys SCENARIO`."
            ) from None

    def _pair(self, holder: str, listed: str) -> KeyPair:
        path = self.folder / f"{holder}.key"
        if (pair := _read_pair(path)).public != listed:
            raise InputError(
                f"{path} is not the key that {PUBLIC} lists for {holder}.\n"
                "Copy both from the same folder that `peergrad keys` made."
            )
        return pair


def create_own_key(folder: Path, name: str) -> Path:
    """A node's secret, made where it is used. The result is the file of its public key."""
    pair, holder = KeyPair.generate(), node_holder(name)
    return _write_folder(folder, {holder: pair}, f"{holder}.pub", {"public": pair.public})[-1]


def user_key() -> KeyPair:
    """With no other keys, all of a user's processes share this one. It is made when first used."""
    path = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "peergrad", "user.key")
    try:
        path = path.expanduser()
        if not path.exists():
            private_folder(path.parent)
            held = lock(path.parent, wait=True)  # a fleet's processes start together
            try:
                if not path.exists():
                    _write(path, {"secret": KeyPair.generate().secret})
            finally:
                unlock(path.parent, held)
        return _read_pair(path)
    except (OSError, RuntimeError, PeergradError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0].rstrip(".")
        raise InputError(
            f"Cannot use {path}, the key that keeps other users out: {cause}.\n"
            "Set XDG_STATE_HOME to a folder of your own, or give keys."
        ) from None


def read_public_key(path: Path) -> str:
    try:
        return _key(_read(path)["public"])
    except (ValueError, LookupError):
        raise InputError(f"{path} is not a .pub file from `peergrad keys --node`.") from None


def _write_folder(
    folder: Path, pairs: dict[str, KeyPair], public_name: str, public: dict[str, Any]
) -> list[Path]:
    if (folder / PUBLIC).exists() or (pairs and any(folder.glob("*.key"))):
        raise InputError(f"{folder} holds keys already. Choose another --out.")
    files = {folder / f"{holder}.key": {"secret": pair.secret} for holder, pair in pairs.items()}
    files[folder / public_name] = public
    with ExitStack() as unless_whole:  # half a folder would block the next try
        with writing(folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        for path, content in files.items():
            _write(path, content)
            unless_whole.callback(path.unlink)
        unless_whole.pop_all()
    return [*files]


def _write(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps({"format": FORMAT} | content, indent=2).encode() + b"\n")
    if "secret" not in content:
        with suppress(OSError):  # FAT has no modes
            path.chmod(0o644)


def _read_pair(path: Path) -> KeyPair:
    content = _read(path)
    if path.stat().st_mode & 0o077:
        raise InputError(f"Others can read the secret key {path}. Run chmod 600 on it.")
    try:
        return KeyPair.of(_key(content["secret"]))
    except (ValueError, LookupError, TypeError):
        raise _damaged(path) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content: dict[str, Any] = json.loads(file.read(MAX_BYTES))
        newer = content["format"] > FORMAT
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}.\n"
            "Copy it from the folder that `peergrad keys` made, or name that folder with --keys."
        ) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _damaged(path) from None
    if newer:
        raise InputError(f"{path} was written by a newer peergrad. Upgrade to read it.")
    return content


def _key(text: str) -> str:
    try:
        zmq.curve_public(text.encode())
    except (zmq.ZMQError, AttributeError) as error:
        raise ValueError("not a key") from error
    return text


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged. Copy it again from the folder that `peergrad keys` made."
    )
