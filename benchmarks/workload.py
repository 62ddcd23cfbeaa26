"""The one workload that every contender runs: logistic SGD on a ring, in lock-step."""

import math
from pathlib import Path

import numpy as np

NODES, STEP, RHO = 8, 0.01, 0.01
UNTIMED_ROUNDS = 50


def shard(node: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of about unit length, labelled by one hidden plane."""
    rows = min(256, max(2, 2_000_000 // features))
    table = np.random.default_rng([1, node]).normal(0, features**-0.5, (rows, features))
    plane = np.random.default_rng(0).normal(size=features)
    return table, np.where(table @ plane > 0, 1.0, -1.0)


def descend(w: np.ndarray, row: np.ndarray, label: float) -> None:
    slope = 0.5 * (math.tanh(0.5 * float(row @ w)) - label)
    w *= 1 - STEP * RHO
    w -= (STEP * slope) * row


def settings(folder: Path, features: int) -> dict[str, object]:
    """The same workload for peergrad, read from a file."""
    path = folder / f"rows-{features}.npz"
    if not path.exists():
        tables, labels = zip(*(shard(node, features) for node in range(NODES)), strict=True)
        np.savez(path, X=np.concatenate(tables), y=np.concatenate(labels))
    return {
        "data.source": path,
        "data.standardize": "false",
        "data.intercept": "false",
        "model.loss": "logistic",
        "model.rho": RHO,
        "algorithm.step": "constant",
        "algorithm.mu": STEP,
    }
