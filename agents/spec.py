"""What an agent is given at its start."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from peergrad.agents.marks import Marks
from peergrad.learning.arrays import Array, Ints
from peergrad.learning.model import Samples
from peergrad.learning.recipe import Recipe
from peergrad.learning.sources import Feed
from peergrad.learning.streams import Stream
from peergrad.protocol.messages import Snapshot, Steer


@dataclass(frozen=True)
class AgentSpec:
    run: str
    node: int
    recipe: Recipe
    initial: Array
    marks: Marks
    seed: int = 0
    trial: int = 0
    share: float = 1.0  # what it scales its gradient by
    laplacian_radius: float = 0.0
    steer: Steer = field(default_factory=Steer)
    traced_rounds: Ints = field(default_factory=lambda: np.arange(0))  # for the regret
    checkpoint_rounds: int = 0
    #: Whether someone reads its `Progress`. If not, it keeps no history.
    accounted: bool = True
    #: How long it waits at the start for a neighbour that doesn't answer.
    start_patience_s: float = 10.0

    #: Higher at each restart.
    incarnation: int = 1
    #: For a restart: the round and time that the run had reached.
    restarted_at: tuple[int, float] | None = None
    #: Where to go on from. Its ledgers hold only under the same incarnation.
    snapshot: Snapshot | None = None


class Supply(Protocol):
    """Where an agent's samples come from."""

    def take(self, step: int, estimate: Array) -> Samples | None:
        """The samples of a step, counted from 0; or None, at once, if none has arrived."""

    def scores(self) -> dict[str, float]:
        """What to tell the monitor about how well `estimate` did on them."""


class DealtSupply:
    """A node's share of the scenario's data, which the monitor can score by itself."""

    def __init__(self, feed: Feed, recipe: Recipe) -> None:
        self._stream = Stream([feed], recipe.batch_size, recipe.window)

    def take(self, step: int, estimate: Array) -> Samples:
        return self._stream.step(step, 0)

    def scores(self) -> dict[str, float]:
        return {}
