"""What the agents of one trial have told their launcher, added up over their incarnations."""

from collections import Counter
from dataclasses import asdict, dataclass, field

import numpy as np

from peergrad.learning.scoring.baselines import Consumed
from peergrad.monitor.clocks import Clocks, Spool
from peergrad.monitor.scoring import Ending, Status
from peergrad.monitor.trial import Trial
from peergrad.protocol.messages import Progress, Ranges


@dataclass
class Account:
    consumed: Ranges
    clocks: Clocks
    earlier_traffic: Counter[str] = field(default_factory=Counter)
    traffic: Counter[str] = field(default_factory=Counter)  # of the present incarnation

    def settled(self) -> "Account":
        """A copy, ready for the next incarnation."""
        return Account([*self.consumed], self.clocks.copy(), self.earlier_traffic + self.traffic)


class Accounts:
    def __init__(self, trial: Trial, earlier: list[Account] | None = None) -> None:
        """`earlier` comes from a checkpoint, which doesn't keep the trace for the regret."""
        self._trial = trial
        spool = Spool()
        self.nodes = earlier or [Account([], Clocks(spool)) for _ in range(trial.network.nodes)]
        self.estimates = np.full(trial.initial.shape, np.nan)
        shape = (len(trial.regret_plan.rounds), *trial.initial.shape)
        self.played = None if earlier else np.full(shape, np.nan)

    def add(self, progress: Progress) -> None:
        account = self.nodes[progress.node]
        for start, stop in progress.consumed:
            if account.consumed and account.consumed[-1][1] == start:
                start = account.consumed.pop()[0]
            account.consumed.append((start, stop))
        account.clocks.extend(progress.clocks)
        account.traffic = Counter(asdict(progress.traffic))
        if self.played is not None and len(progress.traced_rounds):
            places = self._trial.regret_plan.rounds.searchsorted(progress.traced_rounds)
            self.played[places, progress.node] = progress.trace
        if progress.estimate is not None:
            self.estimates[progress.node] = progress.estimate

    def died(self, node: int) -> None:
        self.nodes[node] = self.nodes[node].settled()
        self.estimates[node] = np.nan

    def ending(self, status: Status, round_: int) -> Ending:
        ranges, clocks, traffic = [], [], Counter[str]()
        for account in self.nodes:
            ranges.append(account.consumed)
            clocks.append(np.asarray(account.clocks))
            traffic += account.earlier_traffic + account.traffic
        consumed = Consumed(ranges, None if self._trial.recipe.lockstep else clocks)
        return Ending(status, round_, self.estimates, consumed, self.played, traffic)
