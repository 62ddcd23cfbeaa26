"""Exact diffusion, of Yuan, Ying, Zhao and Sayed (2019): no bias from unequal data."""

from dataclasses import dataclass

from peergrad.learning.algorithms.base import Algorithm, Inbox, Links, Node, Tick


@dataclass(frozen=True)
class ExactDiffusion(Algorithm):
    """ψ_k = w_k − μ_i g_k(w_k)    φ_k = ψ_k + w_k − ψ_k,old    w_k = Σ_l ½ (a_lk + δ_lk) φ_l

    A late message counts as new. The weight of a missing one goes to the node itself.
    """

    node_vectors = ("psi", "correction")
    needs_symmetric_weights = True
    needs_lockstep = True
    fault_warning = (
        "exact-diffusion needs reliable links: its correction keeps the error of every lost or "
        "late message for ever. flow-diffusion removes the same bias under faults."
    )

    def adapt(self, node: Node, links: Links, tick: Tick) -> None:
        node.psi = node.w - tick.mu * tick.gradient(node.w)
        node.w = node.psi + node.correction

    def combine(self, node: Node, links: Links, inbox: Inbox, tick: Tick) -> None:
        node.w = 0.5 * (node.w + links.mix(node.w, inbox.w, inbox.heard))
        node.correction = node.w - node.psi
