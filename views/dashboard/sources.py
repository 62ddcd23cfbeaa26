"""Where the dashboard's state comes from: a run that is going on, or the files of one that is over.

`fetch` and `ask` may block, so the dashboard calls them in a thread of their own, one at a time.
Only `take` and `seek` change the state.
"""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from peergrad.base.errors import InputError, PeergradError
from peergrad.protocol.control import Excerpt, File, Hold, Look, Order, Pace, Read, Situation
from peergrad.views.dashboard.history import Event, EventHistory, History, parse_events
from peergrad.views.dashboard.state import RunState, network_from

REPLAY_S = 20.0  # that a whole run takes, until the pace is changed
SILENT_MONITOR_S = 5.0
_RATE_WINDOW_S = 2.0
_WAITING_EVENTS = 1000


@dataclass
class Update:
    excerpts: dict[File, Excerpt] = field(default_factory=dict)
    situation: Situation | None = None
    trouble: str = ""

    @property
    def more(self) -> bool:
        return any(excerpt.more for excerpt in self.excerpts.values())


class RunSource(ABC):
    def __init__(self, run: RunState, read: Callable[[Read], Excerpt]) -> None:
        self.run_state, self._read = run, read
        self.trouble = ""  # why the state may be stale
        self.unreachable = False
        self._places: dict[File, Read] = {}

    @abstractmethod
    def fetch(self) -> Update: ...

    @abstractmethod
    def take(self, news: Update, now: float) -> None: ...

    @abstractmethod
    def ask(self, order: Order) -> Situation: ...

    def _excerpts(self, *files: File) -> dict[File, Excerpt]:
        return {file: self._read(self._places.get(file, Read(file))) for file in files}

    def _advance(self, news: Update, file: File) -> Excerpt | None:
        """The file's new lines, if it has any. Those at offset 0 replace what was read before."""
        if (excerpt := news.excerpts.get(file)) is None or not excerpt.data:
            return None
        self._places[file] = Read(file, excerpt.offset + len(excerpt.data), excerpt.edition)
        return excerpt

    def _take_curves(self, news: Update) -> None:
        run = self.run_state
        if excerpt := self._advance(news, "network.json"):
            before, run.network = run.network, network_from(excerpt.data)
            run.phases = json.loads(excerpt.data).get("phases", 1)
            if before and before.names != run.network.names:  # a fleet's members have changed
                run.status, run.history = None, History(run.network.names, run.trial)
                self._places.pop("metrics.csv", None)
                return
        if run.network and (excerpt := self._advance(news, "metrics.csv")):
            if excerpt.offset == 0:
                run.history = History(run.network.names, run.trial)
            run.history.read(excerpt.data)


class LiveSource(RunSource):
    def __init__(
        self,
        run: RunState,
        read: Callable[[Read], Excerpt],
        ask: Callable[[Order], Situation] | None = None,
        refusal: str = "",
    ) -> None:
        """Without `ask` the run can only be watched, and `refusal` says why."""
        super().__init__(run, read)
        self._ask, self._refusal = ask, refusal
        self._rounds: deque[tuple[float, int]] = deque()
        self._status_at: float | None = None

    def ask(self, order: Order) -> Situation:
        if self.run_state.journal.ended:
            raise InputError("The run has ended.")
        if self._ask is None:
            raise InputError(self._refusal)
        return self._ask(order)

    def fetch(self) -> Update:
        news = Update()
        try:
            news.excerpts = self._excerpts(
                "network.json", "status.json", "metrics.csv", "events.jsonl"
            )
            # Asked last, so that it lists each fault that those events name.
            ended = b'"event": "ended"' in news.excerpts["events.jsonl"].data
            if self._ask and not (ended or self.run_state.journal.ended):
                news.situation = self._ask(Look())
        except PeergradError as error:
            news.trouble = str(error)
        return news

    def take(self, news: Update, now: float) -> None:
        run = self.run_state
        run.situation = news.situation or run.situation
        self._take_curves(news)
        if excerpt := self._advance(news, "status.json"):
            status, self._status_at = json.loads(excerpt.data), now
            if status["trial"] != run.trial:
                run.trial, run.history = status["trial"], History()
                self._places.pop("metrics.csv", None)
            if not run.network or len(status["nodes"]) == run.network.nodes:  # or it is changing
                run.take_status(status, now)
        elif run.status is None:
            run.round = run.history.round
            run.seconds = run.history.seconds.last(run.round)[1]
        if self._silence(now) and news.situation:  # the launcher still knows rounds and deaths
            run.status = None
            run.round, run.seconds = news.situation.round, news.situation.seconds
        if excerpt := self._advance(news, "events.jsonl"):
            if excerpt.offset == 0:
                run.journal = EventHistory()
            for event in parse_events(excerpt.data):
                run.journal.add(event, run.situation.faults)
        self._measure_rate(now)
        self.unreachable = bool(news.trouble) and not run.journal.ended
        self.trouble = "" if run.journal.ended else news.trouble or self._silence(now)

    def _measure_rate(self, now: float) -> None:
        run, rounds = self.run_state, self._rounds
        if rounds and (run.round < rounds[-1][1] or not rounds[-1][1] or run.situation.held):
            rounds.clear()
        rounds.append((now, run.round))
        while len(rounds) > 2 and now - rounds[0][0] > _RATE_WINDOW_S:
            rounds.popleft()
        then, round_then = rounds[0]
        run.rounds_per_s = (run.round - round_then) / (now - then) if now > then else 0.0

    def _silence(self, now: float) -> str:
        run = self.run_state
        if self._status_at is None or (run.status and run.round == run.rounds):
            return ""
        silent_s = now - self._status_at
        return f"No news from the monitor for {silent_s:.0f} s." * (silent_s > SILENT_MONITOR_S)


class ReplaySource(RunSource):
    """The first trial, since only it has a curve for each node."""

    def __init__(self, run: RunState, read: Callable[[Read], Excerpt]) -> None:
        super().__init__(run, read)
        self._position = 0.0
        self._played_at: float | None = None  # None until every curve is read
        self._waiting: deque[Event] = deque()
        self._rewound = False

    def ask(self, order: Order) -> Situation:
        match order:
            case Hold(held):
                return replace(self.run_state.situation, held=held)
            case Pace(pace):
                return replace(self.run_state.situation, pace=pace)
        raise InputError("This is a replay: only a running run can be changed.")

    def seek(self, share: float) -> None:
        """Move by this share of the run, forwards or back."""
        last = self.run_state.history.round
        self._position = min(max(self._position + share * last, 0), last)
        self._rewound |= share < 0

    def fetch(self) -> Update:
        if self._played_at is None:
            return Update(self._excerpts("network.json", "metrics.csv"))
        return Update(
            self._excerpts("events.jsonl") if len(self._waiting) < _WAITING_EVENTS else {}
        )

    def take(self, news: Update, now: float) -> None:
        run = self.run_state
        if self._played_at is None:
            self._take_curves(news)
            if not news.more:
                run.rounds = run.history.round  # fewer than planned, if it was interrupted
                pace = float(f"{max(run.history.round, 1) / REPLAY_S:.1g}")
                run.situation, self._played_at = replace(run.situation, pace=pace), now
            return
        last, situation = run.history.round, run.situation
        if not situation.held:
            step = (now - self._played_at) * situation.pace if situation.pace else last
            self._position = min(self._position + step, last)
        self._played_at, run.round = now, int(self._position)
        run.seconds = run.history.seconds.last(run.round)[1]
        run.rounds_per_s = situation.pace or 0.0
        self._play_events(news)

    def _play_events(self, news: Update) -> None:
        run, waiting = self.run_state, self._waiting
        if self._rewound:
            self._rewound, run.journal = False, EventHistory()
            self._places.pop("events.jsonl", None)
            waiting.clear()
        elif excerpt := self._advance(news, "events.jsonl"):
            events = parse_events(excerpt.data)
            waiting += (e for e in events if not e.get("trial") or e["event"] == "ended")
        at_end = run.round == run.history.round
        while waiting and (at_end or (waiting[0].get("round") or 0) <= run.round):
            run.journal.add(waiting.popleft(), run.situation.faults)
