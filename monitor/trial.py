"""One trial of a scenario, fully resolved: what an engine runs and the monitor scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from peergrad.agents.marks import Marks
from peergrad.agents.spec import AgentSpec
from peergrad.coordinator.network import Network
from peergrad.learning.arrays import Array
from peergrad.learning.recipe import Recipe
from peergrad.learning.scoring.plan import RegretPlan, plan_regret
from peergrad.learning.sources import Feed, Table
from peergrad.learning.streams import Deal
from peergrad.protocol.faults import Fault
from peergrad.protocol.messages import Steer


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    network: Network
    deal: Deal  # it holds the seed and the trial's number
    initial: Array  # (N, size)
    faults: tuple[Fault, ...] = ()
    laplacian_radius: float = 0.0  # set if the algorithm needs it
    pace: float | None = None  # steps a second, at most
    checkpoint_rounds: int = 0  # between two checkpoints; 0 for none
    regret: Literal["auto", "exact", "off"] = "auto"
    data_alike: bool = True  # whether every node draws from the same distribution

    @property
    def number(self) -> int:
        return self.deal.trial

    @cached_property
    def marks(self) -> Marks:
        return Marks.of(self.recipe.rounds, self.recipe.model.size, self.pace)

    @cached_property
    def regret_plan(self) -> RegretPlan:
        recipe, deal = self.recipe, self.deal
        if self.regret == "off":
            return RegretPlan(np.arange(0), np.zeros(0), np.arange(0), exact=False)
        exact = self.regret == "exact"
        return plan_regret(recipe.model, deal.nodes, recipe.rounds, deal.seed, exact)

    @cached_property
    def shares(self) -> Array:
        return self.deal.shares

    def agent_spec(self, node: int, run: str) -> AgentSpec:
        return AgentSpec(
            *(run, node, self.recipe, self.initial[node], self.marks, self.deal.seed, self.number),
            share=float(self.shares[node]),
            laplacian_radius=self.laplacian_radius,
            steer=Steer(self.faults, self.pace),
            traced_rounds=self.regret_plan.rounds,
            checkpoint_rounds=self.checkpoint_rounds,
        )

    def own_feed(self, node: int) -> Feed:
        """A node's samples, with no row of anyone else's."""
        feed = self.deal.feed(node)
        if isinstance(feed.source, Table) and feed.shard is not None:
            return Feed(feed.source.subset(feed.shard), feed.seed, feed.trial, node)
        return feed
