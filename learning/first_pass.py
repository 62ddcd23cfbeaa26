"""A node's first pass over its shard tests it: each row can be scored before it is learned."""

import numpy as np

from peergrad.base.arrays import Array, Ints
from peergrad.learning.config import LearningConfig
from peergrad.learning.model import Samples


def first_loss(
    config: LearningConfig, estimates: Array, samples: Samples, step: int, rows: int | Ints
) -> Array:
    """The summed loss on those of a step's samples that are new, in a shard of so many `rows`.

    Steps count from 0. The arguments may have a leading axis of nodes.
    """
    model, batch = config.model, config.batch_size
    scores = model.scores(estimates, samples.features[..., -batch:, :])  # a window has older ones
    new = step * batch + np.arange(batch) < np.asarray(rows)[..., None]
    return np.asarray(model.loss.value(scores, samples.targets[..., -batch:]).sum(-1, where=new))
