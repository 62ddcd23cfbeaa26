"""One live trial, from starting its processes to collecting their last words."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from peergrad.agents.process import AgentJob
from peergrad.coordinator.bootstrap import Directory
from peergrad.coordinator.server import CoordinatorJob
from peergrad.deploy.checkpoint_sets import CheckpointSet, CheckpointSets
from peergrad.deploy.director import Director
from peergrad.deploy.fleet import Fleet
from peergrad.deploy.helm import Helm
from peergrad.deploy.host import Host, Lost, News
from peergrad.deploy.orders import Exited, Failure, Logged, Ready, Role, Said, Started
from peergrad.learning.arrays import Array
from peergrad.monitor.accounts import Accounts
from peergrad.monitor.events import EventLog
from peergrad.monitor.process import MonitorJob, Optimum
from peergrad.monitor.scoring import Ending, Status
from peergrad.monitor.trial import Trial
from peergrad.protocol.messages import Contact, Listening, Notice, Progress, Snapshot, Steer, Stop
from peergrad.protocol.packing import unpack

TICK_S = 0.02
LAST_WORDS_S = 3.0  # without any news, after which a process that was told to stop is killed
MONITOR_FINISH_S = 120.0  # it may still be solving for the optimum
_SHARDS_IN_FLIGHT = 2
_WORDS = (Progress, Notice, Snapshot, Listening, Optimum, Failure)


class Launch:
    def __init__(
        self,
        trial: Trial,
        fleet: Fleet,
        events: EventLog,
        helm: Helm,
        prometheus: str | None = None,
    ) -> None:
        self._prometheus = prometheus
        self.trial, self._fleet, self._events, self._helm = trial, fleet, events, helm
        self.director = Director(trial, self.log, time.monotonic(), fleet.unheard_s)
        self.steering = Steer(trial.faults, trial.pace)
        self.optimum: Array | None = None
        self.hosts = fleet.place(trial.network)
        self._run = secrets.token_hex(8)
        self._checkpoints = CheckpointSets(events.folder.checkpoints, trial)
        self._resumed: CheckpointSet | None = self._checkpoints.newest()
        self._accounts = Accounts(trial, self._resumed.accounts if self._resumed else None)

        self._berths = {_name(node): fleet.berth(host) for node, host in enumerate(self.hosts)}
        keys = [berth.keys.public for berth in self._berths.values() if berth.keys]
        self._berths |= {name: fleet.berth(fleet.home) for name in ("coordinator", "monitor")}
        self._directory = Directory(trial.network, keys or None)
        self._coordinator: Contact | None = None
        self._unstarted = deque(range(trial.network.nodes))
        self._running: dict[str, Host] = {}
        self._failure: str | None = None
        self._stopping = False

    def log(self, event: str, node: int | None, **details: object) -> None:
        details.setdefault("round_", self.director.round)
        if node is not None:
            details["host"] = self.hosts[node].name
        self._events.add(self.trial, event, node, **details)  # type: ignore[arg-type]

    def steer(self, steering: Steer) -> None:
        self.steering, self.director.attended = steering, True
        self.director.set_faults(steering.faults)
        self._tell_agents(steering)

    def run(self) -> Ending:
        self._start_monitor()
        status: Status | None = None
        while status is None:
            self._listen()
            while not self._helm.requests.empty():
                self._helm.requests.get()(self)
            self._unstarted.extend(self.director.restarts(time.monotonic()))
            self._start_agents()
            status = "failed" if self._failure else self.director.verdict(time.monotonic())
            if status is None and self._helm.interrupted.is_set():
                status = "interrupted"
        self._stop(status)
        ending = self._accounts.ending(status, self.director.round)
        ending.timing = self.director.timing(self._events.command_started_at)
        ending.reason = self._failure
        return ending

    def _start(self, host: Host, name: str, role: Role, job: object) -> None:
        self._running[name] = host
        host.start(name, role, job)

    def _start_monitor(self) -> None:
        folder, resumed, number = self._events.folder, self._resumed, self.trial.number
        kept = resumed.round if resumed else 0
        folder.drop_metrics(lambda at, trial, of: trial == number and (at > kept or of != "nodes"))
        consumed = [account.consumed for account in resumed.accounts] if resumed else None
        berth, keys = self._berths["monitor"], self._directory.keys
        job = MonitorJob(
            self._run, self.trial, str(folder.path), berth, keys, consumed, self._prometheus
        )
        self._start(self._fleet.home, "monitor", "monitor", job)
        if resumed:
            self.log("resumed-run", None, round_=resumed.round)

    def _start_coordinator(self) -> None:
        job = CoordinatorJob(self._run, self._directory, self._berths["coordinator"])
        self._start(self._fleet.home, "coordinator", "coordinator", job)

    def _start_agents(self) -> None:
        """A few at a time, so that only a few shards are ever copied at once."""
        while self._coordinator and self._unstarted:
            node = self._unstarted[0]
            if self.hosts[node].backlog >= _SHARDS_IN_FLIGHT:
                return
            job = self._agent_job(self._unstarted.popleft(), self._coordinator)
            self._start(self.hosts[node], _name(node), "agent", job)

    def _agent_job(self, node: int, coordinator: Contact) -> AgentJob:
        trial, director, resumed = self.trial, self.director, self._resumed
        spec = replace(trial.agent_spec(node, self._run), steer=self.steering)
        feed, berth = trial.own_feed(node), self._berths[_name(node)]
        if director.incarnations[node] > 1 and node in self._directory.addresses:
            moment = director.moment(time.monotonic())
            spec = replace(spec, incarnation=director.incarnations[node], restarted_at=moment)
            hood = self._directory.neighbourhood(node)
            return AgentJob(spec, feed, trial.network.nodes, berth, hood)
        if resumed:
            spec = resumed.continuing(spec)
            director.incarnations[node] = spec.incarnation
        return AgentJob(spec, feed, trial.network.nodes, berth, coordinator)

    def _tell_agents(self, message: object) -> None:
        for name, host in self._running.items():
            if _node(name) is not None:
                host.tell(name, message)

    def _stop(self, status: Status) -> None:
        self._stopping = True
        self._tell_agents(Stop())
        self._wait_for(lambda name: _node(name) is not None, LAST_WORDS_S)
        for name, host in self._running.items():
            host.tell(name, Stop())
        self._wait_for(bool, MONITOR_FINISH_S if status == "finished" else 1.0)

    def _wait_for(self, chosen: Callable[[str], bool], patience_s: float) -> None:
        """Wait until these have exited, and kill those that stay."""
        for _ in ("asked", "killed"):
            deadline = time.monotonic() + patience_s
            while any(map(chosen, self._running)) and time.monotonic() < deadline:
                if self._listen():
                    deadline = time.monotonic() + patience_s
            for name in filter(chosen, self._running):
                self._running[name].kill(name)
            patience_s = 1.0

    def _listen(self) -> bool:
        """Whether there was news."""
        heard = False
        for news in self._fleet.hear(TICK_S):
            self._take(news)
            heard = True
        return heard

    def _take(self, news: News) -> None:
        host, message, attached = news
        match message:
            case Ready(pid):
                self.log("started", None, role="supervisor", pid=pid, host=host.name)
            case Started(name, pid):
                role = name.partition("-")[0]
                self.log("started", _node(name), role=role, pid=pid, host=host.name)
            case Logged(name, text):
                own = f"{name}-{self._fleet.hosts.index(host)}" if name == "supervisor" else name
                self._events.add_log(own, text)
            case Said(name) if attached is not None and name in self._running:
                self._hear(name, unpack(attached, *_WORDS))
            case Exited(name, status):
                self._exited(name, status)
            case Lost():
                self.log("died", None, role="supervisor", host=host.name)
                for node, own in enumerate(self.hosts):
                    if own is host:
                        self._exited(_name(node), None)
                if host is self._fleet.home:
                    self._running = {n: own for n, own in self._running.items() if own is not host}
                    self._failure = "The supervisor on this machine died. Go on with --resume."

    def _hear(self, name: str, message: object) -> None:
        match message:
            case Progress():
                self._accounts.add(message)
                self.director.heard(message, time.monotonic())
            case Notice(event, node, round_, neighbour):
                self.log(event, node, round_=round_, neighbour=neighbour)
            case Snapshot():
                if round_ := self._checkpoints.add(
                    message, self._accounts, self.director.standings
                ):
                    self.log("checkpoint", None, round_=round_)
            case Listening(address):
                self._listening(name, address)
            case Optimum(weights):
                self.optimum = weights
            case Failure(reason) if name != "monitor":
                self._failure = f"{name} on {self._running[name].name} failed: {reason}"

    def _listening(self, name: str, address: str) -> None:
        keys, node = self._berths[name].keys, _node(name)
        self.log("listening", node, role=name.partition("-")[0], address=address)
        if node is not None:
            self._directory.addresses[node] = address
        elif name == "coordinator":
            self._coordinator = Contact(address, keys and keys.public)
        else:
            self._directory.monitor = Contact(address, keys and keys.public)
            self._start_coordinator()

    def _exited(self, name: str, status: int | None) -> None:
        if self._running.pop(name, None) is None or (self._stopping and status == 0):
            return
        if (node := _node(name)) is not None:
            if self.director.standings[node] != "done":  # or it has said all that matters
                self._accounts.died(node)
                self.director.exited(node, time.monotonic(), role="agent", status=status)
            return
        self.log("died", None, role=name, status=status, host=self._fleet.home.name)
        unbegun = self.director.began_at is None
        if name == "monitor" and self._directory.monitor is None:
            self._start_coordinator()
        elif name == "coordinator" and "starting" in self.director.standings and unbegun:
            self._failure = "The coordinator died before every agent had its neighbours."


def _name(node: int) -> str:
    return f"agent-{node}"


def _node(name: str) -> int | None:
    return int(name.removeprefix("agent-")) if name.startswith("agent-") else None
