"""The supervisors of a run, and the processes under them."""

import queue
import time
from collections.abc import Iterator, Sequence
from typing import Self

from peergrad.coordinator.network import Network
from peergrad.deploy import supervise
from peergrad.deploy.cost import check_fit, this_machine
from peergrad.deploy.host import Host, News
from peergrad.monitor.folder import RunFolder
from peergrad.monitor.trial import Trial
from peergrad.protocol.sockets import Berth, KeyPair

HOME = "localhost"
_CLOSING_S = 2.0


class Fleet:
    """This machine alone. `home` also runs the coordinator and the monitor."""

    #: How long a process may say nothing before the others end without it.
    unheard_s = 5.0

    def __init__(self, encrypted: bool = False) -> None:
        self.encrypted = encrypted
        self.news: queue.SimpleQueue[News | None] = queue.SimpleQueue()
        self.home = Host(self.news, HOME)
        self.home.open(supervise.COMMAND)
        self.hosts = [self.home]
        self._put_back: list[News] = []

    def check(self, trial: Trial) -> None:
        """Refuse a run that cannot work here, before any agent starts."""
        check_fit(trial, range(trial.network.nodes), this_machine())

    def record(self, folder: RunFolder) -> None:
        """Leave in the run folder what a resume needs to find the same hosts."""

    def place(self, network: Network) -> list[Host]:
        """The host of each node."""
        return [self.home] * network.nodes

    def berths(self, hosts: Sequence[Host]) -> list[Berth]:
        """Where a trial's processes, one for each entry, are to listen, with keys of their own."""
        return [Berth(keys=KeyPair.generate() if self.encrypted else None) for _ in hosts]

    def hear(self, timeout_s: float) -> Iterator[News]:
        """All the news so far, after waiting for the first."""
        while self._put_back:
            yield self._put_back.pop(0)
        try:
            for _ in range(1 + self.news.qsize()):
                if news := self.news.get(timeout=timeout_s):
                    yield news
        except queue.Empty:
            return

    def dismiss(self) -> None:
        """Have every supervisor end, without waiting for that."""
        for host in self.hosts:
            host.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        deadline = time.monotonic() + _CLOSING_S
        for host in self.hosts:
            host.wait_until_gone(deadline)
