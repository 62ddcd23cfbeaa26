"""Ports that stay free until a test's process binds them."""

import os
import socket
from contextlib import suppress
from itertools import cycle

# Below the range from which the kernel gives ports to others, and a block for each pytest worker.
_BLOCK = 400
_FIRST = 20_000 + _BLOCK * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 30)
_PORTS = cycle(range(_FIRST, _FIRST + _BLOCK))


def free_port():
    for _ in range(_BLOCK):
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port
    raise OSError(f"Every port from {_FIRST} on is in use.")
