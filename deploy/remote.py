"""Supervisors on several hosts, one on each."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from peergrad.base.errors import InputError, RunError
from peergrad.base.machine import raise_descriptor_limit
from peergrad.deploy import slurm
from peergrad.deploy.cost import check_fit
from peergrad.deploy.hosts_file import Carrier, Site, read_hosts, remember, remembered
from peergrad.deploy.lease import LONGEST_SILENCE_S, PULSE_S, Endpoint
from peergrad.deploy.orders import Pulse
from peergrad.deploy.preflight import Preflight
from peergrad.deploy.probe import Opened, ProbeJob
from peergrad.deploy.ssh import Ssh
from peergrad.deploy.supervisors import HOME, Host, Supervisors
from peergrad.graphs.layout import place
from peergrad.graphs.network import Network
from peergrad.protocol.addresses import LOCAL, endpoint, facing, is_loopback, resolve
from peergrad.protocol.sockets import ListenConfig
from peergrad.results.folder import RunFolder
from peergrad.results.trial import Trial

_HOME_PORTS = 2  # the coordinator's and the monitor's
_OWN_DESCRIPTORS, _HOST_DESCRIPTORS = 40, 4  # three pipes to each host's ssh, and a probe


class RemoteSupervisors(Supervisors):
    """The hosts are logged in to by `check`. Once lost, a host stays lost for the run."""

    unheard_s = LONGEST_SILENCE_S

    def __init__(self, sites: list[Site], carrier: Carrier, encrypted: bool) -> None:
        needed = _OWN_DESCRIPTORS + _HOST_DESCRIPTORS * len(sites)
        if needed > (allowed := raise_descriptor_limit()):
            raise InputError(
                f"{len(sites):,} hosts need about {needed:,} open files in the launcher, and this "
                f"machine allows {allowed:,}.\nRaise ulimit -n, or use fewer hosts."
            )
        super().__init__(encrypted)
        self._carrier, self._given = carrier, sites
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
        self._home_endpoint: Endpoint | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._keep_leases, daemon=True).start()

    def check(self, trial: Trial) -> None:
        preflight = Preflight(self)
        preflight.log_in({host: self._sites[host] for host in self._remote}, self._carrier)
        self._ips = self._find_addresses(preflight)
        nodes = {host: list[int]() for host in self.hosts}
        for node, host in enumerate(self.place(trial.network)):
            nodes[host].append(node)
        jobs = {host: self._probe_job(host, len(own)) for host, own in nodes.items()}
        self._opened = preflight.open_ports(jobs)
        busy = [host for host in self.hosts if nodes[host]]
        for host in busy:
            check_fit(trial, nodes[host], replace(self._opened[host].machine, name=host.name))
        endpoints = {host: self._endpoints(host) for host in self.hosts}
        needed = [(host, endpoint) for host in {self.home, *busy} for endpoint in endpoints[host]]
        preflight.connect({host: needed if nodes[host] else [] for host in self.hosts})
        self._home_endpoint = endpoints[self.home][0]
        for host in self._remote:
            if host.lease:
                host.lease.endpoint = endpoints[host][0]
        self._put_back = preflight.kept

    def record(self, folder: RunFolder) -> None:
        if isinstance(self._carrier, Ssh):  # a resume under Slurm has another allocation
            remember(self._given, folder)

    def place(self, network: Network) -> list[Host]:
        usable = [host for host, site in self._sites.items() if site.slots]
        # With every host lost, the nodes are lost with them, and the trial says so.
        hosts = [host for host in usable if not host.lost] or usable
        return [hosts[index] for index in place(network, [self._sites[h].slots for h in hosts])]

    def listen_configs(self, hosts: Sequence[Host]) -> list[ListenConfig]:
        ports = {host: self._ports(host) for host in self.hosts}
        listen_configs = []
        for host, listen_config in zip(hosts, super().listen_configs(hosts), strict=True):
            port = next(ports[host])
            listen, contact = (
                endpoint(ip, port) for ip in (self._opened[host].ip, self._ips[host])
            )
            listen_configs.append(ListenConfig(listen, contact, listen_config.keys))
        return listen_configs

    def _ports(self, host: Host) -> Iterator[int | None]:
        """Those that were checked come first. More are needed only after the loss of a host."""
        if not (allowed := self._sites[host].ports):
            return repeat(None)
        checked = self._opened[host].ports
        return chain(checked, range(checked[-1] + 1, allowed[1] + 1), repeat(None))

    def _endpoints(self, host: Host) -> list[Endpoint]:
        return [(self._ips[host], port) for port in self._opened[host].ports]

    def _probe_job(self, host: Host, nodes: int) -> ProbeJob:
        site, count = self._sites[host], nodes + _HOME_PORTS * (host is self.home)
        return ProbeJob(self._ips[host], bool(site.address), site.ports, max(count, 1))

    def _find_addresses(self, preflight: Preflight) -> dict[Host, str]:
        """A host that was reached over loopback is this machine, under another name."""
        given = {host: _given_address(site) for host, site in self._sites.items()}
        ips = {host: given[host] or preflight.ready[host].address or LOCAL for host in self._remote}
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
        return ips | {self.home: home or LOCAL}

    def _keep_leases(self) -> None:
        while not self._closed.wait(PULSE_S / 2):
            for host in self._remote:
                if host.lease and not host.lost:
                    if host.lease.lapsed(time.monotonic()):
                        host.give_up("it stopped answering")
                    elif not host.backlog:
                        host.send(Pulse(self._home_endpoint))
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


def choose_supervisors(
    engine: str, hosts: str | None, encrypt: bool | None, resume: Path | None
) -> Callable[[], Supervisors]:
    """The hosts that are given; or else those of the run to resume, or of the allocation."""
    if engine != "live":
        if hosts is not None:
            raise InputError(
                f"--hosts spreads live agents, and the {engine} engine is one process.\n"
                "Leave it out, or give --engine live."
            )
        return Supervisors
    sites = read_hosts(hosts) if hosts is not None else resume and remembered(RunFolder(resume))
    encrypted = encrypt is not False
    if sites:
        return partial(RemoteSupervisors, sites, Ssh(), encrypted)
    if slurm.in_allocation():
        return partial(RemoteSupervisors, slurm.allocated_sites(), slurm.Srun(), encrypted)
    return partial(Supervisors, encrypt)
