"""A run's control socket on its own machine.

The socket lies in a temporary folder that only the owner can enter, and control.json in the run
folder says where. The run folder itself won't do: a socket's path has at most 107 bytes.
"""

import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zmq

from peergrad.learning.errors import InputError
from peergrad.monitor.excerpts import read_excerpt
from peergrad.monitor.folder import FORMAT, RunFolder
from peergrad.protocol.control import MAX_REQUEST_BYTES, Client, Order, Read, Situation, answer
from peergrad.protocol.messages import Contact
from peergrad.protocol.sockets import Berth, Sockets

POINTER = "control.json"
TICK_MS = 40
_LONGEST_TEMPORARY = 70  # bytes, which leaves room for the rest of the path on macOS too


@contextmanager
def serving(
    folder: RunFolder, obey: Callable[[Order], Situation], tick: Callable[[], None] = lambda: None
) -> Iterator[Contact]:
    """A thread of its own calls `obey` for each order, and `tick` at least every TICK_MS."""
    with ExitStack() as stack:
        base = tempfile.gettempdir()
        fits = len(os.fsencode(base)) <= _LONGEST_TEMPORARY
        private = Path(tempfile.mkdtemp(prefix="peergrad-", dir=base if fits else "/tmp"))
        stack.callback(shutil.rmtree, private, ignore_errors=True)
        berth = Berth(f"ipc://{private / 'control'}")
        server, _ = stack.enter_context(Sockets()).listen(zmq.ROUTER, berth, MAX_REQUEST_BYTES)
        closing = threading.Event()

        def serve() -> None:
            while not closing.is_set():
                tick()
                if server.poll(TICK_MS):
                    answer(
                        server,
                        lambda a: read_excerpt(folder, a) if isinstance(a, Read) else obey(a),
                    )

        thread = threading.Thread(target=serve, name="control", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(closing.set)
        pointer = folder.path / POINTER
        folder.write_json(pointer, {"format": FORMAT, "socket": str(private / "control")}, False)
        stack.callback(pointer.unlink, missing_ok=True)
        yield Contact(berth.listen_address)


def reach(folder: RunFolder) -> Client:
    """The client of the run in this folder. An `InputError` says why there is none."""
    pointer = folder.read_json(folder.path / POINTER)
    if not pointer:
        raise InputError(
            f"No live `peergrad run` is going on in {folder.path}, so there is nothing to steer.\n"
            "For a later run, put the fault in its scenario under [[faults]]. "
            "For a network that was started by hand, give its coordinator's HOST:PORT."
        )
    path = Path(str(pointer.get("socket")))
    try:
        # A run folder may have come from anyone, and must not lead to another's socket.
        if path.parent.stat().st_uid != os.getuid():
            raise PermissionError
        if not path.parent.name.startswith("peergrad-"):
            raise FileNotFoundError
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1.0)
            probe.connect(str(path))
    except PermissionError:
        raise InputError(f"Only the owner of the run in {folder.path} can steer it.") from None
    except OSError:
        raise InputError(
            f"The launcher of {folder.path} is gone, or is on another machine.\n"
            "Steer the run from there, or go on with it by `peergrad run --resume`."
        ) from None
    return Client(Contact(f"ipc://{path}"))
