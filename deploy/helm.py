"""How other threads steer a run that is under way."""

import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peergrad.deploy.launcher import Launch


class Helm:
    def __init__(self) -> None:
        #: Once set, any engine stops soon, and scores what it has.
        self.interrupted = threading.Event()
        #: From 0 to 1, on the engines that write no status.json.
        self.progress = 0.0
        #: The live launcher calls each of these in its own thread, within a few milliseconds.
        self.requests: queue.SimpleQueue[Callable[[Launch], None]] = queue.SimpleQueue()
