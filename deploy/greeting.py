"""A supervisor's first line. Its form never changes, so any two releases can tell that they differ.

What a login script prints before it is skipped.
"""

import re
from typing import NamedTuple

#: The remote shell prints this, which tells a slow Python from a host that does not answer.
LOGGED_IN = "peergrad-logged-in"
_FORM = re.compile(rb"peergrad-supervisor (\S+) (\S+)\n\Z")


class Greeting(NamedTuple):
    version: str
    key: str = "-"  # its public key, if the rest of the stream is sealed

    def line(self) -> bytes:
        return f"peergrad-supervisor {self.version} {self.key}\n".encode()


def greeting_in(line: bytes) -> Greeting | None:
    found = _FORM.search(line)
    return Greeting(*(word.decode(errors="replace") for word in found.groups())) if found else None
