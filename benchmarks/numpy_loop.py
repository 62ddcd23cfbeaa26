"""The paper's setting by hand in NumPy, with both baselines. Prints node updates a second."""

import sys
import time

import numpy as np

NODES, FEATURES, RHO, MU, SEPARATION = 8, 500, 5.0, 0.9, 1.5


def simulate(trials: int, rounds: int) -> None:
    rng = np.random.Generator(np.random.SFC64(1))
    ring = sum(np.roll(np.eye(NODES), side, axis=0) for side in (-1, 0, 1)) / 3
    nodes, alone = np.zeros((2, trials, NODES, FEATURES))
    central = np.zeros((trials, 1, FEATURES))
    for round_ in range(1, rounds + 1):
        mu = MU / round_
        labels = np.where(rng.random((trials, NODES)) < 0.5, 1.0, -1.0)
        rows = rng.standard_normal(nodes.shape)
        rows[..., 0] += SEPARATION * labels
        for w in (nodes, alone, central):
            slopes = 0.5 * mu * (np.tanh(0.5 * np.vecdot(w, rows)) - labels)
            w *= 1 - mu * RHO
            w -= slopes[:, None] / NODES @ rows if w is central else slopes[..., None] * rows
        nodes = ring @ nodes


if __name__ == "__main__":
    trials, rounds = map(int, sys.argv[1:])
    began = time.monotonic()
    simulate(trials, rounds)
    print(trials * rounds * NODES / (time.monotonic() - began))
