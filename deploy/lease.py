"""Whether the other end of a connection between hosts is still there.

Both ends speak twice a second, and give up after `LEASE_S` of silence. But TCP doubles its pause
with each packet that it loses, so after a cut a sound connection can stay silent for long after
the network is back. Hence an end that hears nothing knocks at a port of the other. If some knocks
were lost and others are now answered, the network is to blame, and it waits on.
"""

import contextlib
import errno
import math
import socket

PULSE_S = 0.5
LEASE_S = 8.5
LONGEST_SILENCE_S = 30.0  # TCP tries again after about 6, 13 and 26 s
_KNOCK_AFTER_S = 1.5
_ANSWER_HOLDS_S = 2.0

Door = tuple[str, int]  # a numeric address and a port, on which nothing need listen


class Lease:
    def __init__(self, now: float) -> None:
        self.door: Door | None = None
        self._heard_at = now
        self._knock: socket.socket | None = None
        self._knocked_at = self._answered_at = self._missed_at = -math.inf

    def renew(self, now: float) -> None:
        self._heard_at = now

    def lapsed(self, now: float) -> bool:
        """Ask several times a second."""
        silence_s = now - self._heard_at
        if now - self._knocked_at >= PULSE_S:
            self._listen(now)
            if self.door and silence_s > _KNOCK_AFTER_S:
                self._knock_at(self.door, now)
        healing = self._missed_at > self._heard_at and now - self._answered_at < _ANSWER_HOLDS_S
        return silence_s > (LONGEST_SILENCE_S if healing else LEASE_S)

    def close(self) -> None:
        if self._knock:
            self._knock.close()
            self._knock = None

    def _knock_at(self, door: Door, now: float) -> None:
        self._knocked_at = now
        with contextlib.suppress(OSError):
            self._knock = socket.socket(socket.AF_INET6 if ":" in door[0] else socket.AF_INET)
            self._knock.setblocking(False)
            self._knock.connect(door)

    def _listen(self, now: float) -> None:
        if not (self._knock and self.door):
            return
        if self._knock.connect_ex(self.door) in (0, errno.EISCONN, errno.ECONNREFUSED):
            self._answered_at = now
        else:
            self._missed_at = now
        self.close()
