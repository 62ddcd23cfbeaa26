"""Gradient tracking, as an algorithm of your own. gradient_tracking.toml runs it."""

from dataclasses import dataclass

from peergrad.api import Algorithm, Inbox, Links, Node, Tick, pick


@dataclass(frozen=True)
class GradientTracking(Algorithm):
    """y_k += g_k(w_k) − g_k,old      w_k = Σ_l a_lk (w_l − μ y_l)      y_k = Σ_l a_lk y_l

    Each node steps along y, its estimate of the network's mean gradient. That works while the
    sum of all y equals the sum of the latest gradients, and one lost message breaks the equality
    for good. With `ledger`, a link carries the total of the shares of y ever given, so the next
    message makes up for a lost one. On reliable links the two forms are the same.
    """

    ledger: bool = True  # a field is a key of [algorithm]

    node_vectors = ("y", "old_gradient")
    link_vectors = ("given", "taken")
    sends = ("w", "given")
    needs_symmetric_weights = True

    def adapt(self, node: Node, links: Links, tick: Tick) -> None:
        gradient = tick.gradient(node.w)
        y = node.y + gradient - node.old_gradient
        node.w = node.w - tick.mu * y
        node.old_gradient = gradient

        share = links.weight * links.spread(y)
        node.y = y - links.total(share)
        links.given = links.given + share if self.ledger else share

    def combine(self, node: Node, links: Links, inbox: Inbox, tick: Tick) -> None:
        node.w = links.mix(node.w, inbox.w, inbox.heard)
        if self.ledger:
            node.y = node.y + links.total(inbox.heard * (inbox.given - links.taken))
            links.taken = pick(inbox.heard, inbox.given, links.taken)
        else:  # with no word from a neighbour, the node takes its own share back
            node.y = node.y + links.total(pick(inbox.heard, inbox.given, links.given))
