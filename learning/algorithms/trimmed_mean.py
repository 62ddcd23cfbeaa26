"""After BRIDGE-T, of Fang, Yang and Bajwa (2022), with the step taken before the mean."""

from dataclasses import dataclass

from peergrad.learning.algorithms.base import Inbox, Links, Node, Tick, pick
from peergrad.learning.algorithms.robust import RobustRule


@dataclass(frozen=True)
class TrimmedMean(RobustRule):
    """ψ_k = w_k − μ_i g_k(w_k)

    In each weight apart, drop the `liars` highest and lowest of the ψ_l that were heard. w_k is the
    plain mean of ψ_k and the rest. In async mode they come at different steps, so they are held
    until there are enough to leave one.
    """

    name = "trimmed-mean"
    link_vectors, link_counts = ("latest",), ("held",)

    def combine(self, node: Node, links: Links, inbox: Inbox, tick: Tick) -> None:
        theirs, heard = inbox.w, inbox.heard
        if not tick.lockstep:
            theirs = links.latest = pick(heard, theirs, links.latest)
            heard = heard | (links.held > 0)
            links.held = 1.0 * heard * links.spread(links.total(1.0 * heard) <= 2 * self.liars)
        node.w = links.trimmed_mean(node.w, theirs, heard, self.liars)
