"""The supervisors of a run, and the processes under them."""

import queue
from collections.abc import Iterator
from typing import Self

from peergrad.coordinator.network import Network
from peergrad.deploy.cost import check_fit, this_machine
from peergrad.deploy.host import Host, News
from peergrad.monitor.trial import Trial
from peergrad.protocol.sockets import Berth, KeyPair


class Fleet:
    """This machine alone. `home` also runs the coordinator and the monitor."""

    #: How long a process may say nothing before the others end without it.
    unheard_s = 5.0

    def __init__(self, encrypted: bool = False) -> None:
        self.encrypted = encrypted
        self.news: queue.SimpleQueue[News | None] = queue.SimpleQueue()
        self.home = Host(self.news)
        self.hosts = [self.home]

    def check(self, trial: Trial) -> None:
        """Refuse a run that cannot work here, before any agent starts."""
        check_fit(trial, range(trial.network.nodes), this_machine())

    def place(self, network: Network) -> list[Host]:
        """The host of each node."""
        return [self.home] * network.nodes

    def berth(self, host: Host) -> Berth:
        """Where a new process on this host is to listen, with keys of its own."""
        keys = KeyPair.generate() if self.encrypted else None
        return Berth(host.listen_address, host.contact_address, keys)

    def hear(self, timeout_s: float) -> Iterator[News]:
        """All the news so far, after waiting for the first."""
        try:
            for _ in range(1 + self.news.qsize()):
                if news := self.news.get(timeout=timeout_s):
                    yield news
        except queue.Empty:
            return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts:
            host.close()
