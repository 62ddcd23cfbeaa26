"""The figures of docs/results.md: `python -m benchmarks.sparse_flow`.

They are in the setting of `benchmarks.neural`, on label-sorted images at mu 0.02. None is timed.
"""

import argparse
import statistics
from typing import Any

from benchmarks.measure import show
from benchmarks.neural import LOSSY, SORTED, accuracy, summaries

LOSS = LOSSY["faults"]
MORE = {
    "keeping 1%": {"algorithm.keep": 0.01},
    "4 local steps": {"algorithm.local_steps": 4},
    "delays of 0 to 5": {"faults": [*LOSS, {"kind": "delay", "max": 5}]},
    "a node down from 500 to 800": {
        "faults": [*LOSS, {"kind": "crash", "nodes": [3], "start": 500, "end": 800}]
    },
    "a partition from 500 to 800": {
        "faults": [*LOSS, {"kind": "partition", "nodes": [0, 1, 2, 3], "start": 500, "end": 800}]
    },
    "async": {"engine": "sim", "mode": "async"},
}


def measured(name: str, keys: dict[str, Any]) -> tuple[float, float]:
    """The accuracy, and the bytes that were sent, headers included."""
    done = summaries(SORTED | LOSSY | {"algorithm.mu": 0.02, "algorithm.name": name} | keys)
    return accuracy(done), statistics.mean(summary["messages"]["bytes"] for summary in done)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sparse_flow", description=__doc__)
    parser.add_argument("--more", action="store_true", help="also other faults and settings")
    more = MORE if parser.parse_args().more else {}
    runs = {name: measured(name, {}) for name in ("sparse-flow", "flow-diffusion", "diffusion")}
    for name, (score, sent) in runs.items():
        show(f"{name}, 30% loss", score, note=f"{sent / 1e6:.1f} MB")
    (sparse, few), (dense, _), (_, many) = runs.values()
    show("points behind flow-diffusion", dense - sparse, at_most=1.0)
    show("times fewer bytes than diffusion in float32", many / few, 25.0)
    for case, keys in more.items():
        score, sent = measured("sparse-flow", keys)
        show(f"sparse-flow, 30% loss, {case}", score, note=f"{sent / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
