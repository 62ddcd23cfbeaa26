"""A trial's processes on all hosts: which of them run, and what they say."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import psutil

from peergrad.deploy.lease import LEASE_S
from peergrad.deploy.orders import Exited, Held, Kill, Logged, Ready, Said, Spawn, Started, Summary
from peergrad.deploy.supervisors import Host, Lost, News, Supervisors
from peergrad.protocol.packing import unpack
from peergrad.results.trial import EventLog

TICK_S = 0.02
_LOOK_S = 0.5
_HELPERS = ("monitor", "coordinator")


class Listener(Protocol):
    def log(self, event: str, node: int | None, **details: object) -> None: ...

    def said(self, name: str, message: bytearray) -> None: ...

    def summed(self, summary: Summary) -> None: ...

    def exited(self, name: str, status: int | None) -> None:
        """The status is None for a process that was lost with its host."""

    def gives_up_on(self, name: str) -> bool:
        """Whether to kill the monitor or the coordinator, which is stopped."""


class ProcessTable:
    def __init__(self, supervisors: Supervisors, events: EventLog, listener: Listener) -> None:
        self._supervisors, self._events, self._listener = supervisors, events, listener
        self.running: dict[str, Host] = {}
        self.heard_at = time.monotonic()
        # Until a start is confirmed, news under that name is of a namesake in an earlier trial.
        self._unconfirmed: set[str] = set()
        self._run = secrets.token_hex(8)
        #: What each host last held, and the nodes whose part of that has come since.
        self._held: dict[Host, tuple[bytes, set[int]]] = {}
        self._pids: dict[str, int] = {}
        self._stopped: dict[str, int] = {}
        self._looked_at = self.heard_at

    def start(self, host: Host, order: Spawn, job: object) -> None:
        self.running[order.name] = host
        self._unconfirmed.add(order.name)
        host.send(replace(order, run=self._run), job)

    def tell(self, chosen: Callable[[str], bool], message: object) -> None:
        for name in filter(chosen, self.running):
            self.running[name].tell(name, message)

    def kill(self, chosen: Callable[[str], bool]) -> None:
        for name in filter(chosen, self.running):
            self.running[name].send(Kill(name))

    def wait_for(self, chosen: Callable[[str], bool], patience_s: float) -> None:
        """Wait until these have exited. After `patience_s` without any news, kill them."""
        for limit_s in (patience_s, 1.0):
            self.heard_at = time.monotonic()
            while any(map(chosen, self.running)) and time.monotonic() < self.heard_at + limit_s:
                self.listen()
            self.kill(chosen)

    def listen(self) -> None:
        for news in self._supervisors.hear(TICK_S):
            self._take(news)
            self.heard_at = time.monotonic()
        if time.monotonic() - self._looked_at >= _LOOK_S:
            self._looked_at = time.monotonic()
            self._end_the_stopped()

    def _end_the_stopped(self) -> None:
        """A stopped process of this machine would never answer, so the run must not wait for it."""
        home = self._supervisors.home
        own = {name: self._pids[name] for name in _HELPERS if self._is_ours(name, home)}
        if home.process and not home.lost:
            own["supervisor"] = home.process.pid
        # Looks are counted, not seconds: the launcher may have been suspended with the rest.
        self._stopped = {k: self._stopped.get(k, 0) + 1 for k in own if _is_stopped(own[k])}
        for name, looks in self._stopped.items():
            if name == "supervisor" and looks * _LOOK_S > LEASE_S:
                home.give_up(f"it was stopped for {LEASE_S:g} s")
            elif name != "supervisor" and looks > 1 and self._listener.gives_up_on(name):
                home.send(Kill(name))

    def _take(self, news: News) -> None:
        host, message, attached = news
        log = self._listener.log
        match message:
            case Ready(pid):
                log("started", None, role="supervisor", pid=pid, host=host.name)
            case Started(name, pid) if self.running.get(name) is host:
                self._unconfirmed.discard(name)
                self._pids[name] = pid
                log("started", node_of(name), role=role_of(name), pid=pid, host=host.name)
            case Logged("supervisor", text):
                self._events.add_log(f"supervisor-{self._supervisors.hosts.index(host)}", text)
            case Logged(name, text):
                self._events.add_log(name, text)
            case Said(name) if attached is not None and self._is_ours(name, host):
                self._listener.said(name, attached)
            case Summary(self._run):
                if message.held:
                    self._held[host] = message.held, set()
                elif host in self._held:
                    self._held[host][1].update(progress.node for progress in message.progress)
                self._listener.summed(message)
            case Exited(name, status) if self._is_ours(name, host):
                del self.running[name]
                self._listener.exited(name, status)
            case Lost(reason):
                log("died", None, role="supervisor", host=host.name, reason=reason)
                if host in self._held:
                    packed, stale = self._held.pop(host)
                    held = [own for own in unpack(packed, Held).progress if own.node not in stale]
                    self._listener.summed(Summary(self._run, 0, held))
                for name in [name for name, own in self.running.items() if own is host]:
                    del self.running[name]
                    self._listener.exited(name, None)

    def _is_ours(self, name: str, host: Host) -> bool:
        return self.running.get(name) is host and name not in self._unconfirmed


def _is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def agent_name(node: int) -> str:
    return f"agent-{node}"


def role_of(name: str) -> str:
    return name.partition("-")[0]


def is_agent(name: str) -> bool:
    return role_of(name) == "agent"


def node_of(name: str) -> int | None:
    return int(name.removeprefix("agent-")) if is_agent(name) else None
