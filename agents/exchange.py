"""Between a learner's arrays and the frames on its links."""

import numpy as np

from peergrad.agents.peer import Peer
from peergrad.agents.spec import AgentSpec
from peergrad.learning.algorithms.base import Inbox
from peergrad.learning.arrays import Ints
from peergrad.learning.learner import ZERO, Learner
from peergrad.protocol.frames import Codec, Estimate


class Exchange:
    def __init__(self, spec: AgentSpec, nodes: int, learner: Learner) -> None:
        recipe = spec.recipe
        self._spec, self._learner = spec, learner
        self._vectors, self._counts = learner.sent_vectors, learner.sent_counts
        self._serial = 0
        shape = (recipe.model.size, len(self._vectors), len(self._counts))
        self.codec = Codec(spec.run, *shape, recipe.float32, 0 if recipe.lockstep else nodes)
        nothing = [np.zeros(recipe.model.size)] * len(self._vectors)
        self._nothing = Estimate(0, 0, 0, 0, 0, nothing, None, [0.0] * len(self._counts))

    def frames(
        self, peers: list[Peer], round_: int, tally: Ints | None
    ) -> list[tuple[Peer, bytes]]:
        """This round's estimate for each neighbour that has shaken hands."""
        spec, learner = self._spec, self._learner
        self._serial += 1
        vectors = [learner.outgoing(name) for name in self._vectors]
        counts = [learner.outgoing(name) for name in self._counts]
        frames, data, addressee = [], b"", 0
        for peer in peers:
            if not peer.incarnation:
                continue
            if learner.sends_per_link or peer.incarnation != addressee:
                link, addressee = peer.link, peer.incarnation
                own_vectors = [rows[link] if rows.ndim == 2 else rows for rows in vectors]
                own_counts = [float(rows[link, 0] if rows.ndim == 2 else rows) for rows in counts]
                who = (spec.node, spec.incarnation, addressee)
                estimate = Estimate(*who, self._serial, round_, own_vectors, tally, own_counts)
                data = self.codec.encode(estimate)
            frames.append((peer, data))
        return frames

    def inbox(self, peers: list[Peer], turn: int) -> Inbox:
        """Take what is due from every neighbour."""
        nothing = self._nothing
        taken = [peer.take(turn) or nothing for peer in peers]
        heard = [estimate is not nothing for estimate in taken]
        if not any(heard):
            return self._learner.empty_inbox
        inbox = Inbox(heard=np.True_ if all(heard) else np.array(heard)[:, None], age=ZERO)
        values = vars(inbox)
        if self._spec.recipe.lockstep:
            ages = [0 if estimate is nothing else turn - estimate.round for estimate in taken]
            if any(ages):
                inbox.age = _column(ages)
        for place, name in enumerate(self._vectors):
            values[name] = np.array([estimate.vectors[place] for estimate in taken])
        for place, name in enumerate(self._counts):
            values[name] = _column([estimate.counts[place] for estimate in taken])
        return inbox


def _column(numbers: list[float] | list[int]) -> object:
    """One number for each link; a scalar, which is far cheaper to work with, if all are equal."""
    if numbers.count(numbers[0]) == len(numbers):  # type: ignore[arg-type]
        return np.float64(numbers[0])
    return np.array(numbers, dtype=np.float64)[:, None]
