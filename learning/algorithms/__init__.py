"""The built-in algorithms, one to a file."""

from peergrad.learning.algorithms.base import Algorithm
from peergrad.learning.algorithms.consensus import Consensus
from peergrad.learning.algorithms.diffusion import Diffusion
from peergrad.learning.algorithms.exact_diffusion import ExactDiffusion
from peergrad.learning.algorithms.flow_diffusion import FlowDiffusion
from peergrad.learning.algorithms.saddle_point import SaddlePoint

ALGORITHMS: dict[str, type[Algorithm]] = {
    "flow-diffusion": FlowDiffusion,
    "diffusion": Diffusion,
    "saddle-point": SaddlePoint,
    "consensus": Consensus,
    "exact-diffusion": ExactDiffusion,
}
