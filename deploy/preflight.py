"""The checks before a run on several hosts. Each failure names the host, the cause and the fix."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TypeVar

from peergrad.base.errors import RunError
from peergrad.base.version import VERSION
from peergrad.deploy.hosts_file import Carrier, Site
from peergrad.deploy.lease import Endpoint
from peergrad.deploy.orders import Exited, Failure, Logged, Ready, Said, Spawn
from peergrad.deploy.probe import Opened, ProbeJob, Reached, Targets
from peergrad.deploy.supervisors import Host, Lost, News, Supervisors
from peergrad.protocol.messages import Stop
from peergrad.protocol.packing import unpack

T = TypeVar("T")

LOGINS_AT_ONCE = 8  # sshd, as on a jump host, turns away some of more than 10
LOADING_S = 60.0  # for a host that has answered to load NumPy, or to do as it is told
_PROBE = "probe"
_TICK_S = 0.05
_MOST_NAMED = 4


class Preflight:
    def __init__(self, supervisors: Supervisors) -> None:
        self._supervisors = supervisors
        #: The news that the run's own record should have.
        self.kept: list[News] = []
        self.ready: dict[Host, Ready] = {}

    def log_in(self, sites: Mapping[Host, Site], carrier: Carrier) -> None:
        waiting, begun, problems = deque(sites), dict[Host, float](), list[str]()
        while begun or (waiting and not problems):
            while waiting and not problems and len(begun) < LOGINS_AT_ONCE:
                carrier.open(host := waiting.popleft(), sites[host])
                begun[host] = time.monotonic()
            for _ in self._hear():
                pass
            for host, since in list(begun.items()):
                problem = _problem(host, sites[host], carrier, time.monotonic() - since)
                problems += [f"{host.name}: {problem}"] if problem else []
                if problem or host in self.ready:
                    del begun[host]
        _refuse(problems)

    def open_ports(self, jobs: Mapping[Host, ProbeJob]) -> dict[Host, Opened]:
        for host, job in jobs.items():
            host.send(Spawn(_PROBE, "probe"), job)
        return self._answers(set(jobs), Opened)

    def connect(self, routes: Mapping[Host, list[tuple[Host, Endpoint]]]) -> None:
        """Have each host try the doors that it will need; then end the probes."""
        for host, targets in routes.items():
            host.tell(_PROBE, Targets([endpoint for _, endpoint in targets]))
        blocked: dict[Host, dict[Host, tuple[Endpoint, str]]] = {}
        for host, reached in self._answers(set(routes), Reached).items():
            for (target, endpoint), obstacle in zip(routes[host], reached.obstacles, strict=True):
                if obstacle:
                    blocked.setdefault(target, {}).setdefault(host, (endpoint, obstacle))
        _refuse([self._blockage(target, blocked[target]) for target in routes if target in blocked])
        for host in routes:
            host.tell(_PROBE, Stop())
        self._answers(set(routes), Exited)  # their ports are free from here on

    def _blockage(self, target: Host, sources: dict[Host, tuple[Endpoint, str]]) -> str:
        names = [host.name for host in self._supervisors.hosts if host in sources]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        (ip, port), obstacle = next(iter(sources.values()))
        is_home = target is self._supervisors.home
        what = " (this machine, with the coordinator)" if is_home else ""
        line = f"{target.name}{' slots=0' if is_home else ''} ports=7000-7099"
        return (
            f"{target.name}{what}: port {port} at {ip} is blocked for "
            f"{', '.join(names[:_MOST_NAMED])}{more} ({obstacle}).\n"
            "Open a range of TCP ports in its firewall, and name it in a hosts file: "
            f"`{line}`. If the address is wrong, add address=... there."
        )

    def _answers(self, hosts: set[Host], kind: type[T]) -> dict[Host, T]:
        answers: dict[Host, T] = {}
        deadline = time.monotonic() + LOADING_S
        while silent := hosts - answers.keys():
            for host, message, attached in self._hear():
                word = unpack(attached, Opened, Reached, Failure) if attached else message
                if isinstance(word, kind):
                    answers[host] = word
                elif isinstance(word, Failure):
                    raise RunError(f"{host.name}: {word.reason}")
                elif isinstance(word, Exited):
                    raise RunError(f"{host.name}: its checks ended with status {word.status}.")
            for host in hosts:
                if host.lost or (host in silent and time.monotonic() > deadline):
                    cause = host.lost.reason if host.lost else "it stopped answering"
                    raise RunError(
                        f"{host.name}: lost during the checks: {cause}.{_quoted(host)}\n"
                        "Try again, or leave it out."
                    )
        return answers

    def _hear(self) -> Iterator[News]:
        """What the probes say."""
        for news in self._supervisors.hear(_TICK_S):
            match news.message:
                case Ready():
                    self.ready[news.host] = news.message
                    self.kept.append(news)
                case Logged() | Lost():
                    self.kept.append(news)
                case Said() | Exited():
                    yield news


def _problem(host: Host, site: Site, carrier: Carrier, waited_s: float) -> str | None:
    if host.greeting and host.greeting.version != VERSION:
        return (
            f"it has peergrad {host.greeting.version}, and this machine has {VERSION}.\n"
            f"Install version {VERSION} there, or give its path as command=... in a hosts file."
        )
    if not host.lost and waited_s < site.timeout_s + (LOADING_S if host.answered else 0.5):
        return None
    if host.greeting or (host.answered and not host.lost):
        cause = f"peergrad did not start ({host.lost.reason if host.lost else 'time ran out'})"
        fix = "Check that peergrad runs there, or install it again with its dependencies."
    else:
        status = host.process.wait() if host.lost and host.process else None
        cause, fix = carrier.explain(site, status, " ".join(host.last_lines))
    return f"{cause}.{_quoted(host)}\n{fix}"


def _quoted(host: Host) -> str:
    return "".join(f"\n  | {line}" for line in list(host.last_lines))


def _refuse(problems: list[str]) -> None:
    if len(problems) > _MOST_NAMED:
        problems[_MOST_NAMED:] = [f"{len(problems) - _MOST_NAMED} more hosts failed."]
    if problems:
        raise RunError("\n".join(problems))
