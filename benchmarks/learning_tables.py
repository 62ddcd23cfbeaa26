"""The default against scikit-learn's, on ordinary tables: `python -m benchmarks.learning_tables`.

Both learn from the first three quarters of each table's rows, and are scored on the rest: by R², or
by balanced accuracy. The exit status is 1 if over a tenth of the tables end more than 0.03 behind.
"""

import argparse
import sys
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from peergrad.api import run

KINDS = ("correlated", "skewed", "rare classes", "many classes", "few rows", "wide", "sparse")
MARGIN, MOST_BEHIND = 0.03, 0.1


def table(seed: int) -> tuple[str, Any, np.ndarray]:
    """Its kind, its features and its labels. Classes are whole numbers."""
    kind, rng = KINDS[seed % len(KINDS)], np.random.default_rng(seed)
    rows, dim = rng.choice([2000, 4000, 10_000]), rng.choice([8, 20, 50])
    classes = rng.choice([0, 2])
    if kind == "rare classes":
        rows, classes = 20_000, 2
    elif kind == "many classes":
        rows, classes = 8000, rng.choice([10, 20, 40])
    elif kind == "few rows":
        rows, dim = rng.choice([120, 240, 400]), rng.choice([5, 12])
    elif kind in ("wide", "sparse"):
        dim = rng.choice([200, 400, 800])

    hidden = features = rng.standard_normal((rows, dim))
    if kind == "correlated":  # the label follows what the common factors leave
        common = rng.standard_normal((rows, 2)) @ rng.standard_normal((2, dim))
        features = common + rng.choice([0.05, 0.1, 0.3]) * hidden
    elif kind == "skewed":
        hidden = features = np.exp(rng.choice([1.0, 1.5, 2.0]) * hidden)
    elif kind == "sparse":  # as words are: a few common, and most rare
        hidden = 1.0 * (rng.random((rows, dim)) < 2 / (3 + np.arange(dim)))
        features = sparse.csr_array(hidden)

    scores = hidden @ rng.standard_normal((dim, max(classes, 1)))
    scores = (scores - np.median(scores, axis=0)) / scores.std(axis=0)
    scores += rng.choice([0.1, 0.3, 0.6]) * rng.standard_normal(scores.shape)
    if classes != 2:
        return kind, features, scores.argmax(axis=1) if classes else 50 + 10 * scores[:, 0]
    share = rng.choice([0.01, 0.02, 0.05]) if kind == "rare classes" else 0.5
    return kind, features, (scores[:, 0] > np.quantile(scores[:, 0], 1 - share)).astype(int)


def both_scores(features: Any, labels: np.ndarray, **keys: Any) -> tuple[float, float]:
    """peergrad's at its worst node, and scikit-learn's."""
    cut, numeric = len(labels) * 3 // 4, labels.dtype.kind == "f"
    labels = labels if numeric else np.char.add("class ", labels.astype(str))
    train, test = (features[:cut], labels[:cut]), (features[cut:], labels[cut:])
    scalers = [] if sparse.issparse(features) else [StandardScaler()]
    judge = make_pipeline(*scalers, Ridge() if numeric else LogisticRegression(max_iter=1000))
    score = r2_score if numeric else balanced_accuracy_score
    keys = {"engine": "batch", "regret": "off", "baselines": False, "quiet": True} | keys
    with TemporaryDirectory() as out:
        ours = run(rows=train[0], targets=train[1], test=test, out=out, **keys).summary["test"]
    theirs = score(test[1], judge.fit(*train).predict(test[0]))
    return ours["r2" if numeric else "balanced_accuracy"], theirs


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.learning_tables", description=__doc__
    )
    parser.add_argument("--seeds", type=int, default=30, help="how many tables")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, behind = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.seeds):
        kind, features, labels = table(seed)
        ours, theirs = both_scores(features, labels)
        behind += (is_behind := not ours >= theirs - MARGIN)
        size = "{:,} x {}".format(*features.shape)
        figures = f"{ours:.3f}, scikit-learn {theirs:.3f}{'  behind' * is_behind}"
        print(f"{seed:4}  {kind:13} {size:13} {figures}", flush=True)
    print(f"{options.seeds - behind} of {options.seeds} tables are within {MARGIN} or better")
    return int(behind > MOST_BEHIND * options.seeds)


if __name__ == "__main__":
    sys.exit(main())
