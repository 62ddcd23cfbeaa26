"""Changing the paths, host names and ports in stored files, with no code of peergrad's."""

import shutil
import struct

import msgpack
import numpy as np
from ports import free_port

FOLDER = "/FOLDER"
ADDRESSES = [f"127.0.0.1:PORT{number}" for number in range(4)]  # coordinator, monitor, two agents
_PREFIX = struct.Struct("<II")  # of a message: the protocol, and the length of its map


def free_addresses():
    return [f"127.0.0.1:{free_port()}" for _ in ADDRESSES]


def unpack(stored, folder):
    """A copy to work in, with ports that are free now."""
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    addresses = dict(zip(ADDRESSES, free_addresses(), strict=True))
    substitute(folder, {FOLDER: str(folder)} | addresses)
    for key in folder.glob("*keys/*.key"):
        key.chmod(0o600)  # git doesn't keep this


def substitute(folder, pieces, whole=None):
    """Replace `pieces` wherever they occur, and the strings in `whole` where they stand alone."""

    def changed(value):
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [changed(item) for item in value]
        if not isinstance(value, str):
            return value
        for old, new in pieces.items():
            value = value.replace(old, new)
        for old, new in (whole or {}).items():
            value = new if value == old else value.replace(f'"{old}"', f'"{new}"')
        return value

    for path in folder.rglob("*"):
        if path.suffix in (".toml", ".json", ".jsonl"):
            path.write_text(changed(path.read_text()))
        elif path.suffix == ".npz":
            with np.load(path) as archive:
                arrays = dict(archive)
            if "packed" in arrays:
                np.savez(path, **arrays | {"packed": _repacked(arrays["packed"], changed)})


def _repacked(packed, changed):
    version, length = _PREFIX.unpack_from(packed)
    body = packed.tobytes()[_PREFIX.size :]
    header = msgpack.packb(changed(msgpack.unpackb(body[:length], strict_map_key=False)))
    arrays = body[length + -length % 8 :]
    message = _PREFIX.pack(version, len(header)) + header + bytes(-len(header) % 8) + arrays
    return np.frombuffer(message, np.uint8)
