"""Euclidean projections of the vectors on the last axis. No radius means no projection."""

import numpy as np

from peergrad.learning.arrays import Array


def onto_l2_ball(vectors: Array, radius: float | None) -> Array:
    if radius is None:
        return vectors
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    projected: Array = vectors * (radius / np.maximum(norms, radius))
    return projected


def onto_l1_ball(vectors: Array, radius: float | None) -> Array:
    """Shrink every entry by the least amount that brings the vector inside."""
    if radius is None:
        return vectors
    sizes = np.abs(vectors)
    if (sizes.sum(axis=-1) <= radius).all():
        return vectors
    largest_sums = np.cumsum(-np.sort(-sizes, axis=-1), axis=-1)
    shrinks = (largest_sums - radius) / np.arange(1, sizes.shape[-1] + 1)
    shrink = np.maximum(shrinks.max(axis=-1, keepdims=True), 0.0)
    projected: Array = np.sign(vectors) * np.maximum(sizes - shrink, 0.0)
    return projected
