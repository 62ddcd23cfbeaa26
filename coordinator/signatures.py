"""The owner's Ed25519 signature on a roster. A fleet without keys signs and checks nothing."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey
from zmq.utils import z85

from peergrad.agents.checkpoints import StateFolder
from peergrad.base.errors import InputError
from peergrad.coordinator.keyring import PUBLIC, UPGRADE, Keyring, courier_key, signing_key
from peergrad.protocol.packing import pack
from peergrad.protocol.roster import Roster, Rosters, SignedRoster

log = logging.getLogger("peergrad.roster")
_PURPOSE = b"peergrad roster\0"


def sign(roster: Roster, keyring: Keyring | None) -> SignedRoster:
    roster = replace(roster, signed_at=time.time())
    if keyring is None:
        return SignedRoster(pack(roster), b"")
    owner = keyring.of_role("owner")
    content = pack(replace(roster, courier=courier_key(owner)))
    return SignedRoster(content, signing_key(owner).sign(_PURPOSE + content).signature)


def verify(keyring: Keyring | None, signed: SignedRoster) -> None:
    """An `InputError` unless the owner of these keys signed it."""
    if keyring is None:
        return
    for signer in keyring.public.signers:
        with suppress(CryptoError):
            VerifyKey(z85.decode(signer.encode())).verify(
                _PURPOSE + signed.content, signed.signature
            )
            return
    if not keyring.public.signers:
        raise InputError(_cannot_check(keyring))
    raise InputError("the fleet's roster is not signed by the owner of these keys.")


def kept_rosters(state: StateFolder, keyring: Keyring | None) -> Rosters:
    """A process's rosters, checked against its own copy of the owner's key."""
    saved = state.load("roster", SignedRoster)
    if keyring and not keyring.public.signers:  # what it saved, it checked then
        log.warning("%s", _cannot_check(keyring))
    elif saved:
        verify(keyring, saved)
    return Rosters(partial(verify, keyring), partial(state.save, "roster"), saved)


def _cannot_check(keyring: Keyring) -> str:
    return f"{keyring.folder / PUBLIC} is too old to check the owner's changes.\n{UPGRADE}"
