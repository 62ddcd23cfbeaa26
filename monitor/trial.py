"""One trial of a scenario, fully resolved: what an engine runs and the monitor scores."""

from dataclasses import dataclass

from peergrad.coordinator.network import Network
from peergrad.learning.arrays import Array
from peergrad.learning.recipe import Recipe
from peergrad.learning.streams import Deal
from peergrad.protocol.faults import Fault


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
    exact_regret: bool = False  # score every round and node, whatever it costs
