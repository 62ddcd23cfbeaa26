"""A supervisor's end of its standard streams. It never blocks, or a dead link would hold it."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from peergrad.deploy.lease import PULSE_S, Lease
from peergrad.deploy.orders import Pulse
from peergrad.protocol.channel import Splitter, framed, framed_message
from peergrad.protocol.packing import Bytes

if TYPE_CHECKING:
    from peergrad.deploy.seal import Seal

ORDERS, NEWS = 0, 1  # descriptors
READ_BYTES = 2**18


class Uplink:
    """Its methods raise EOFError once the launcher has gone, or is out of reach."""

    def __init__(self, remote: bool, seal: "Seal | None") -> None:
        self.lease = Lease(time.monotonic()) if remote else None
        self.unsent = bytearray()
        self._seal, self._splitter = seal, Splitter()
        self._pulsed_at = time.monotonic()
        os.set_blocking(ORDERS, False)
        os.set_blocking(NEWS, False)

    def say(self, message: object, attached: Bytes = b"") -> None:
        for part in (framed_message(message), *(framed([attached]) if attached else ())):
            self.unsent += b"".join(self._seal.close(part)) if self._seal else part

    def receive(self) -> Iterator[bytearray]:
        try:
            data = os.read(ORDERS, READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        if self.lease:  # any bytes count: pulses queue behind a large shard
            self.lease.renew(time.monotonic())
        yield from self._splitter.feed(self._seal.open(data) if self._seal else data)

    def tend(self) -> None:
        """Send what the stream will take, and keep the lease."""
        now = time.monotonic()
        if self.lease and self.lease.lapsed(now):
            raise EOFError
        if self.lease and not self.unsent and now - self._pulsed_at >= PULSE_S:
            self._pulsed_at = now
            self.say(Pulse())
        try:
            with contextlib.suppress(BlockingIOError):
                while self.unsent:
                    del self.unsent[: os.write(NEWS, self.unsent)]
        except ConnectionError:
            raise EOFError from None
