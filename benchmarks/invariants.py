"""What must hold in a simulated run, whatever the faults: one checker for each invariant.

A checker keeps books of its own, and asks the code that it checks for nothing but its state.
"""

from collections.abc import Callable
from typing import ClassVar

import networkx as nx
import numpy as np

from benchmarks.search_cases import LONG
from peergrad.agents.agent import AgentCore
from peergrad.agents.peer import Peer
from peergrad.base.arrays import Array
from peergrad.experiments.engines.sim import Simulation
from peergrad.graphs import spectrum
from peergrad.learning.algorithms.base import Inbox, Tick
from peergrad.results.scoring import Status

ROUNDING = 1e-9
FLOAT32_ROUNDING = 1e-5
RECENT_EXCHANGES = 10
BEHIND = "behind"  # an event: by its own count of rounds, a node is still under a fault
RETURNS = {BEHIND, "caught-up", "joined", "rejoined", "resumed", "neighbour-back"}
Event = tuple[str, int]  # its name and round


class ViolationError(Exception):
    def __init__(self, invariant: str, detail: str) -> None:
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Checker:
    name: ClassVar[str]

    def __init__(self, simulation: Simulation, events: list[Event]) -> None:
        self.simulation, self.config = simulation, simulation.trial.config
        trial, self.events = simulation.trial, events
        retired = {k for fault in trial.faults if fault.kind == "retire" for k in fault.nodes or ()}
        self.members = [node not in retired for node in range(trial.network.nodes)]  # at the end

    def meet(self, agent: AgentCore) -> None:
        """A new incarnation, before its first step."""

    def look(self) -> None:
        """Every little while."""

    def finish(self, status: Status) -> None:
        """After the calm."""

    @property
    def end_together(self) -> bool:
        """A node that allows for liars takes no round from one neighbour, so it may stay behind."""
        return not self.config.algorithm.tolerated_liars

    @property
    def agents(self) -> dict[int, AgentCore]:
        """Of the members. One that retires in a pause, with its neighbours, is never told."""
        return {node: own for node, own in self.simulation.agents.items() if self.members[node]}

    @property
    def calm_since(self) -> int:
        return self.config.rounds - RECENT_EXCHANGES * self.config.local_steps

    @property
    def had_calm(self) -> bool:
        """A node that is cut off goes on alone. If it ends so, others skip the calm to join it."""
        late = {event for event, round_ in self.events if round_ >= self.calm_since}
        return self.end_together and not late & RETURNS

    def fail(self, detail: str) -> None:
        raise ViolationError(self.name, f"{detail}, at {self.simulation.now:.3f} s")


class Books:
    """One incarnation's w + Σ (S − R) + Σ μ g, which must never change.

    When a neighbour restarts or a link is dropped, its balance is written off, as the agent must
    do too.
    """

    def __init__(self, agent: AgentCore) -> None:
        self._learner, self._peers = agent.learner, agent.neighbours.peers
        self._adapt, self._combine = agent.learner.adapt, agent.learner.combine
        vars(agent.learner).update(adapt=self.adapt, combine=self.combine)
        self._booked: list[tuple[Peer, int]] = []  # each link's neighbour, and its incarnation
        self._expected: Array | None = None
        self.balances = np.zeros((0, agent.spec.config.model.size))

    def _balances(self) -> Array:
        return np.subtract(self._learner.links.sent, self._learner.links.received)

    def adapt(self, tick: Tick) -> None:
        w = self._learner.node.w
        if self._expected is None:
            self._expected = w.copy()
        self._write_off()
        self._expected -= tick.mu * tick.gradient(w)
        self._adapt(tick)
        self.balances = self._balances()

    def combine(self, inbox: Inbox, tick: Tick, count: int) -> None:
        self._write_off()
        self._combine(inbox, tick, count)
        self.balances = self._balances()

    def _write_off(self) -> None:
        if (present := [(peer, peer.incarnation) for peer in self._peers]) == self._booked:
            return
        for (peer, incarnation), balance in zip(self._booked, self.balances, strict=True):
            # A stranger may have come and restarted since the last step, or just come.
            if peer not in self._peers or (
                peer.incarnation != incarnation
                and (incarnation or not self._balances()[peer.link].any())
            ):
                self._expected -= balance
        self._booked = present

    def error(self) -> float:
        if self._expected is None:
            return 0.0
        return float(abs(self._learner.node.w + self.balances.sum(axis=0) - self._expected).max())


class Ledger(Checker):
    """Nothing is made or lost; and once lock-step is calm, an edge's two ledgers cancel."""

    name = "ledger identity"

    def __init__(self, simulation: Simulation, events: list[Event]) -> None:
        super().__init__(simulation, events)
        self._books: dict[int, Books] = {}

    def meet(self, agent: AgentCore) -> None:
        if self.config.algorithm_name == "flow-diffusion":
            self._books[agent.spec.node] = Books(agent)

    def look(self) -> None:
        for node, books in self._books.items():
            if (error := books.error()) > ROUNDING:
                self.fail(f"node {node} is off by {error:.3g}")

    def finish(self, status: Status) -> None:
        mixing = self.simulation.trial.network.mixing
        if not (self.config.lockstep and self.had_calm) or (mixing and mixing.changes):
            return
        ends = {
            (node, peer.number): books.balances[peer.link]
            for node, books in self._books.items()
            if self.members[node]
            for peer in self.simulation.agents[node].neighbours.peers
        }
        for (near, far), balance in ends.items():
            error = abs(balance + ends[far, near]).max()
            if error > (FLOAT32_ROUNDING if self.config.float32 else ROUNDING):
                self.fail(f"the ends of {near}-{far} differ by {error:.3g}")


class Weights(Checker):
    """`diffusion` takes a weighted mean: it stays between the values that it mixes."""

    name = "weights sum to 1"

    def meet(self, agent: AgentCore) -> None:
        if self.config.algorithm_name == "diffusion":
            vars(agent.learner)["combine"] = self._watched(agent, agent.learner.combine)

    def _watched(
        self, agent: AgentCore, combine: Callable[[Inbox, Tick, int], None]
    ) -> Callable[[Inbox, Tick, int], None]:
        node, peers = agent.learner.node, agent.neighbours.peers
        heard: dict[int, Array] = {}
        known = [*peers]

        def watched(inbox: Inbox, tick: Tick, count: int) -> None:
            if known != peers:
                kept = {known[k].link: own for k, own in heard.items() if known[k] in peers}
                heard.clear()
                heard.update(kept)
                known[:] = peers
            if self.config.options["missing"] != "stale":
                heard.clear()
            if isinstance(inbox, list):  # an unrolled learner takes the messages themselves
                heard.update((link, own.vectors[0]) for link, own in enumerate(inbox) if own)
            else:
                for link in np.flatnonzero(np.broadcast_to(inbox.heard, (len(peers), 1))):
                    heard[link] = inbox.w[link].copy()
            mixed = np.array([node.w, *heard.values()])
            combine(inbox, tick, count)
            outside = np.maximum(mixed.min(axis=0) - node.w, node.w - mixed.max(axis=0)).max()
            if outside > ROUNDING:
                self.fail(f"node {agent.spec.node} is {outside:.3g} outside what it mixed")

        return watched


class Finite(Checker):
    name = "finite estimates"
    LARGEST = 100.0  # the optimum's weights are below 1
    LARGEST_UNRELIABLE = 1e6  # for an algorithm that warns of faults, whose errors grow for ever

    def look(self) -> None:
        bound = self.LARGEST_UNRELIABLE if self.config.algorithm.fault_warning else self.LARGEST
        for node, agent in self.simulation.agents.items():
            if not (largest := abs(agent.estimate).max()) < bound:
                self.fail(f"node {node} has a weight of {largest:.3g}")


class Queues(Checker):
    """No storm of frames on the wire, and no frame kept after its turn."""

    name = "bounded queues"
    FRAMES_PER_LINK = 8

    def look(self) -> None:
        links = 2 * self.simulation.trial.every_link.edges
        if (frames := self.simulation.in_flight) > self.FRAMES_PER_LINK * links:
            self.fail(f"{frames} frames are on {links} links")

    def finish(self, status: Status) -> None:
        for node, agent in self.agents.items() if self.had_calm else ():
            for peer in agent.neighbours.peers:
                kept = sum(due < agent.schedule.turn for due, _ in peer.waiting)
                if kept > self.FRAMES_PER_LINK:
                    self.fail(f"node {node} keeps {kept} frames of {peer.number}")


class Termination(Checker):
    """Every member is back, and ends, within many times what the pace and the deadlines need."""

    name = "termination"

    def look(self) -> None:
        if self.simulation.now > 60 + 100 * self.config.rounds / (self.simulation.trial.pace or 1):
            self.fail(f"the nodes are {self.simulation.state.standings}")

    def finish(self, status: Status) -> None:
        standings = self.simulation.state.standings
        wanted = [("done",) if stays else ("down", "paused") for stays in self.members]
        if any(own not in allowed for own, allowed in zip(standings, wanted, strict=True)):
            self.fail(f"the run {status}, and the nodes are {standings}")


class Members(Checker):
    """Those that are left are connected, and agree on their links and the weights of those."""

    name = "members and links"

    def finish(self, status: Status) -> None:
        if not self.simulation.trial.stages:
            return
        graph = nx.DiGraph()
        for node, agent in self.agents.items():
            graph.add_node(node)
            weights = agent.learner.links.weight[:, 0]
            for peer, weight in zip(agent.neighbours.peers, weights, strict=True):
                graph.add_edge(node, peer.number, weight=weight)
        matrix = nx.to_numpy_array(graph)
        if sorted(graph) != np.flatnonzero(self.members).tolist():
            self.fail(f"the nodes and their neighbours are {sorted(graph)}")
        if (matrix != matrix.T).any() or not nx.is_strongly_connected(graph):
            self.fail(f"the links are {[*graph.edges.data('weight')]}")


class Agreement(Checker):
    """Every link is in use again, and the nodes are as close as their last steps allow."""

    name = "agreement after healing"
    GRADIENT = 10.0  # above the mean length of one, on the search's data
    LEFT_OF_STORM = 0.02  # nodes that never meet end about 0.5 apart
    #: The rest keep a fault's error for ever, drop links on purpose, or use few in a round.
    HEALING = ("flow-diffusion", "diffusion", "consensus", "push-sum", "sparse-flow")

    def finish(self, status: Status) -> None:
        config, trial, agents = self.config, self.simulation.trial, self.agents
        if not self.had_calm or config.algorithm_name == "gossip":
            return
        changing = trial.network.mixing and trial.network.mixing.changes
        for node, agent in () if changing else agents.items():
            for peer in agent.neighbours.peers:
                if peer.sends and peer.used_round < self.calm_since:
                    self.fail(f"node {node} last used {peer.number} in round {peer.used_round}")
        if config.algorithm_name not in self.HEALING or changing or config.rounds < sum(LONG):
            return
        if config.algorithm_name == "sparse-flow" and any(f.kind == "lie" for f in trial.faults):
            return  # a lie leaves the two ends of a link with different references
        estimates = np.array([agent.estimate for agent in agents.values()])
        spread = np.linalg.norm(estimates - estimates.mean(axis=0), axis=1).max()
        gap = 1 - spectrum.second_eigenvalue(trial.network)
        if trial.stages:  # at worst, a path of them all
            gap = (2 - 2 * np.cos(np.pi / trial.network.nodes)) / 3
        drift = config.local_steps * config.step(config.rounds) * self.GRADIENT / gap
        if spread > drift + self.LEFT_OF_STORM:
            self.fail(f"a node is {spread:.3g} from the mean")


CHECKERS = (Finite, Termination, Members, Queues, Weights, Agreement, Ledger)
