"""Clipped gossip, of He, Karimireddy and Jaggi (2022), with a radius that needs no tuning."""

from dataclasses import dataclass

import numpy as np

from peergrad.learning.algorithms.base import Inbox, Links, Node, Tick, pick
from peergrad.learning.algorithms.robust import RobustRule, length_of


@dataclass(frozen=True)
class ClippedGossip(RobustRule):
    """ψ_k = w_k − μ_i g_k(w_k)        w_k = ψ_k + Σ_l a_lk min(1, τ_k/‖D_l‖) D_l

    with D_l = ψ_l − ψ_k. Here τ_k is the largest ‖D_l‖ heard but for the `liars` largest.

    In async mode the ψ_l come at different steps, and τ_k among a few is 0 or a close neighbour's.
    So they are held until over 2 `liars` have come, or over `liars` and one of them twice.
    """

    name = "clipped-gossip"
    link_vectors, link_counts = ("latest",), ("held",)

    def combine(self, node: Node, links: Links, inbox: Inbox, tick: Tick) -> None:
        theirs, heard = inbox.w, inbox.heard
        if not tick.lockstep:
            theirs = links.latest = pick(heard, theirs, links.latest)
            again, held = links.total(heard * links.held) > 0, heard | (links.held > 0)
            enough = links.spread(links.total(1.0 * held) > self.liars * (2 - again))
            heard, links.held = held & enough, 1.0 * (held & ~enough)
        gap = heard * (theirs - links.spread(node.w))
        length = length_of(gap)
        radius = links.spread(links.total((links.rank(-length) == self.liars) * length))
        clipped = np.minimum(length, radius) / np.maximum(length, 1e-30) * gap
        node.w = node.w + links.total(links.weight * clipped)
