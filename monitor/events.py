"""events.jsonl, and the processes' own logs."""

import time
from collections.abc import Callable

from peergrad.agents.files import writing
from peergrad.monitor.folder import RunFolder
from peergrad.monitor.trial import Trial

MAX_LOG_BYTES = 8 * 2**20  # then a log starts anew, and one old one is kept


class EventLog:
    def __init__(self, folder: RunFolder, command_started_at: float) -> None:
        self.folder, self.command_started_at = folder, command_started_at
        self.clock: Callable[[], float] = lambda: time.monotonic() - command_started_at

    def add(
        self,
        trial: Trial,
        event: str,
        node: int | None = None,
        round_: int | None = None,
        neighbour: int | None = None,
        **details: object,
    ) -> None:
        """Nodes are given by number, and written by name."""
        names = trial.network.names
        if neighbour is not None:
            details["neighbour"] = names[neighbour]
        name = None if node is None else names[node]
        self.folder.add_event(event, self.clock(), round_, name, trial=trial.number, **details)

    def add_log(self, process: str, text: str) -> None:
        path = self.folder.logs / f"{process}.log"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
                path.replace(path.with_suffix(".old.log"))
        self.folder.append(path, text)
