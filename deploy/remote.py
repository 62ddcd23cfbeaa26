"""A fleet of several hosts, with a supervisor on each."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

from peergrad.coordinator.network import Network
from peergrad.coordinator.placement import place
from peergrad.deploy.addresses import LOOPBACK_IP, endpoint, is_loopback, resolve
from peergrad.deploy.cost import check_fit
from peergrad.deploy.fleet import HOME, Fleet
from peergrad.deploy.host import Host
from peergrad.deploy.lease import LONGEST_SILENCE_S, PULSE_S, Door
from peergrad.deploy.orders import Pulse
from peergrad.deploy.probe import Opened, ProbeJob
from peergrad.deploy.sites import Carrier, Site
from peergrad.deploy.survey import Survey
from peergrad.learning.errors import InputError, RunError
from peergrad.monitor.folder import RunFolder
from peergrad.monitor.trial import Trial
from peergrad.protocol.addresses import facing
from peergrad.protocol.sockets import Berth

_HOME_PORTS = 2  # the coordinator's and the monitor's


class RemoteFleet(Fleet):
    """The hosts are logged in to by `check`. Once lost, a host stays lost for the run."""

    unheard_s = LONGEST_SILENCE_S

    def __init__(
        self,
        sites: Sequence[Site],
        carrier: Carrier,
        encrypted: bool = True,
        remember: Callable[[RunFolder], None] | None = None,
    ) -> None:
        super().__init__(encrypted)
        self._carrier, self._remember = carrier, remember
        self._sites = {
            self.home if site.is_home else Host(self.news, site.name): site
            for site in sites
            if site.slots or site.is_home
        }
        self._sites.setdefault(self.home, Site(HOME, slots=0))
        self._remote = [host for host in self._sites if host is not self.home]
        self.hosts += self._remote
        self._ips: dict[Host, str] = {}
        self._opened: dict[Host, Opened] = {}
        self._home_door: Door | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._keep_leases, daemon=True).start()

    def check(self, trial: Trial) -> None:
        survey = Survey(self)
        survey.log_in({host: self._sites[host] for host in self._remote}, self._carrier)
        self._ips = self._find_addresses(survey)
        nodes = {host: list[int]() for host in self.hosts}
        for node, host in enumerate(self.place(trial.network)):
            nodes[host].append(node)
        jobs = {host: self._probe_job(host, len(own)) for host, own in nodes.items()}
        self._opened = survey.open_ports(jobs)
        busy = [host for host in self.hosts if nodes[host]]
        for host in busy:
            check_fit(trial, nodes[host], replace(self._opened[host].machine, name=host.name))
        doors = {host: self._doors(host) for host in self.hosts}
        needed = [(host, door) for host in {self.home, *busy} for door in doors[host]]
        survey.connect({host: needed if nodes[host] else [] for host in self.hosts})
        self._home_door = doors[self.home][0]
        for host in self._remote:
            if host.lease:
                host.lease.door = doors[host][0]
        self._put_back = survey.kept

    def record(self, folder: RunFolder) -> None:
        if self._remember:
            self._remember(folder)

    def place(self, network: Network) -> list[Host]:
        usable = [host for host, site in self._sites.items() if site.slots]
        # With every host lost, the nodes are lost with them, and the trial says so.
        hosts = [host for host in usable if not host.lost] or usable
        return [hosts[index] for index in place(network, [self._sites[h].slots for h in hosts])]

    def berths(self, hosts: Sequence[Host]) -> list[Berth]:
        ports = {host: self._ports(host) for host in self.hosts}
        berths = []
        for host, berth in zip(hosts, super().berths(hosts), strict=True):
            port = next(ports[host])
            listen, contact = (
                endpoint(ip, port) for ip in (self._opened[host].ip, self._ips[host])
            )
            berths.append(Berth(listen, contact, berth.keys))
        return berths

    def _ports(self, host: Host) -> Iterator[int | None]:
        """Those that were checked come first. More are needed only after the loss of a host."""
        if not (allowed := self._sites[host].ports):
            return repeat(None)
        checked = self._opened[host].ports
        return chain(checked, range(checked[-1] + 1, allowed[1] + 1), repeat(None))

    def _doors(self, host: Host) -> list[Door]:
        return [(self._ips[host], port) for port in self._opened[host].ports]

    def _probe_job(self, host: Host, nodes: int) -> ProbeJob:
        site, count = self._sites[host], nodes + _HOME_PORTS * (host is self.home)
        return ProbeJob(self._ips[host], bool(site.address), site.ports, max(count, 1))

    def _find_addresses(self, survey: Survey) -> dict[Host, str]:
        """A host that was reached over loopback is this machine, under another name."""
        given = {host: _given_address(site) for host, site in self._sites.items()}
        ips = {
            host: given[host] or survey.ready[host].address or LOOPBACK_IP for host in self._remote
        }
        home = given[self.home]
        if not home and (outer := next((h for h in ips if not is_loopback(ips[h])), None)):
            try:
                home = facing(ips[outer])
            except OSError as error:
                raise RunError(
                    f"{outer.name}: this machine has no route to its address, {ips[outer]}.\n"
                    "In a hosts file, give it address=..., at which all the hosts reach it; "
                    "or start the run on a machine of that network."
                ) from error
        if home and not is_loopback(home):
            ips |= {host: home for host, ip in ips.items() if is_loopback(ip) and not given[host]}
        return ips | {self.home: home or LOOPBACK_IP}

    def _keep_leases(self) -> None:
        while not self._closed.wait(PULSE_S / 2):
            for host in self._remote:
                if host.lease and not host.lost:
                    if host.lease.lapsed(time.monotonic()):
                        host.give_up("it stopped answering")
                    elif not host.backlog:
                        host.send(Pulse(self._home_door))
        for host in self._remote:
            if host.lease:
                host.lease.close()

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        super().__exit__()


def _given_address(site: Site) -> str | None:
    try:
        return site.address and resolve(site.address)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"{site.name}: its address {site.address!r} cannot be looked up.\n"
            "Give address= a host name or an IP address, with no port."
        ) from error
