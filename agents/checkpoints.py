"""Saved state: an .npz file of arrays, with everything else as JSON in its entry `meta`.

The archive's own checksums show damage, and nothing in it is ever unpickled.
"""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from peergrad.agents.files import replacing
from peergrad.learning.errors import InputError
from peergrad.protocol.messages import Snapshot

FORMAT = 1
Arrays = dict[str, Any]


def save(path: Path, meta: Mapping[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": FORMAT, "entries": len(arrays), **meta})
    with replacing(path) as file:
        np.savez(file, meta=np.array(text), **arrays)


def load(path: Path) -> tuple[dict[str, Any], Arrays]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        meta = json.loads(str(arrays.pop("meta")))
        newer = meta["format"] > FORMAT
        if not newer and meta.pop("entries") != len(arrays):  # no checksum covers the index
            raise ValueError("entries are missing")
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}).\n"
            "Delete it to go on from the one before, or from the start if there is none."
        ) from error
    if newer:
        raise InputError(f"{path} was written by a newer peergrad. Upgrade to read it.")
    return meta, arrays


def flatten(snapshot: Snapshot) -> Arrays:
    """A node's entries in the file."""
    own = {
        "counts": np.array([snapshot.incarnation, snapshot.round, snapshot.steps]),
        "seconds": np.array(snapshot.seconds),
        "peers": snapshot.peers,
        **({} if snapshot.tally is None else {"tally": snapshot.tally}),
        **snapshot.state,
    }
    return {f"{snapshot.node}/{name}": value for name, value in own.items()}


def snapshots_in(arrays: Arrays) -> dict[int, Snapshot]:
    by_node: dict[int, Arrays] = {}
    for key, value in arrays.items():
        node, _, name = key.partition("/")
        if node.isdecimal():
            by_node.setdefault(int(node), {})[name] = value
    return {node: _snapshot(node, own) for node, own in by_node.items()}


def _snapshot(node: int, own: Arrays) -> Snapshot:
    incarnation, round_, steps = own.pop("counts").tolist()
    seconds, peers, tally = float(own.pop("seconds")), own.pop("peers"), own.pop("tally", None)
    return Snapshot(node, incarnation, round_, steps, seconds, peers, tally, own)
