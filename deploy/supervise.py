"""Starts a supervisor: `python -m peergrad.deploy.supervise [--remote [LAUNCHER'S KEY]]`.

It greets before it loads anything heavy, so that a slow host is not taken for an absent one.
"""

import os
import re
import signal
import sys
from typing import NamedTuple

from peergrad.base.machine import ONE_THREAD
from peergrad.base.process import when_orphaned
from peergrad.base.version import VERSION

#: The remote shell prints this, which tells a slow Python from a host that does not answer.
LOGGED_IN = "peergrad-logged-in"
_FORM = re.compile(rb"peergrad-supervisor (\S+) (\S+)\n\Z")
# -P keeps the current folder off the path, where a user's agents.py or random.py may lie.
COMMAND = (sys.executable, "-P", "-m", "peergrad.deploy.supervise")


class Greeting(NamedTuple):
    """A supervisor's first line. Its form never changes, so two releases can tell they differ."""

    version: str
    key: str = "-"  # its public key, if the rest of the stream is encrypted

    def line(self) -> bytes:
        return f"peergrad-supervisor {self.version} {self.key}\n".encode()


def greeting_in(line: bytes) -> Greeting | None:
    found = _FORM.search(line)
    return Greeting(*(word.decode(errors="replace") for word in found.groups())) if found else None


def main(remote: str = "", launcher_key: str = "") -> None:
    os.environ.update(ONE_THREAD)  # before NumPy loads: one process, one core
    when_orphaned(signal.SIGCONT)  # if it is stopped, it must wake to see its input end
    greeting, cipher = Greeting(VERSION), None
    if launcher_key:
        from peergrad.deploy.cipher import StreamCipher

        cipher = StreamCipher()
        cipher.meet(launcher_key)
        greeting = greeting._replace(key=cipher.public)
    os.write(1, greeting.line())

    from peergrad.deploy.supervisor import Supervisor, Uplink

    Supervisor(Uplink(bool(remote), cipher)).serve()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
