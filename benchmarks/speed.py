"""How close live runs come to the bare wire, and the batch engine to a bare loop."""

import statistics
import subprocess
import sys
import time
from functools import partial

from benchmarks import peers, workload
from benchmarks.measure import PEERGRAD, Bench, last_number, run, show, skip

ROUNDS, WIDE_ROUNDS = 20_000, 1500


def _bare(features: int, rounds: int) -> float:
    return last_number(sys.executable, "-m", "benchmarks.bare", features, rounds)


def _ours(bench: Bench, name: str, features: int, rounds: int, *flags: str) -> float:
    keys = workload.settings(bench.scratch, features) | {"algorithm.name": name, "rounds": rounds}
    return run(keys, *flags).rate


def wire(bench: Bench) -> None:
    contenders = {
        "bare": partial(_bare, 500, ROUNDS),
        "diffusion": partial(_ours, bench, "diffusion", 500, ROUNDS),
        "flow-diffusion": partial(_ours, bench, "flow-diffusion", 500, ROUNDS),
        "curve": partial(_ours, bench, "diffusion", 500, ROUNDS, "--encrypt"),
    }
    for peer in ("mpi4py", "disropt"):
        if reason := peers.why_missing(peer):
            skip(f"diffusion / {peer}", reason)
        else:
            contenders[peer] = partial(last_number, *peers.command(peer, 500, ROUNDS // 4))
    rates = bench.medians(contenders)
    for ours, other, target in (
        ("diffusion", "bare", 0.6),
        ("flow-diffusion", "bare", 0.45),
        ("curve", "diffusion", 0.8),
        ("diffusion", "disropt", 2.5),
        ("diffusion", "mpi4py", 0),
    ):
        if other in rates:
            note = f"{rates[ours]:.0f} and {rates[other]:.0f} rounds/s"
            show(f"{ours} / {other}", rates[ours] / rates[other], at_least=target, note=note)


def wide(bench: Bench) -> None:
    bare = partial(_bare, 100_000, WIDE_ROUNDS)
    rates = bench.medians(
        {"bare": bare, "ours": partial(_ours, bench, "diffusion", 100_000, WIDE_ROUNDS)}
    )
    note = f"{rates['ours']:.0f} and {rates['bare']:.0f} rounds/s"
    show("diffusion / bare, 100,000 features", rates["ours"] / rates["bare"], 0.8, note=note)


def start(bench: Bench) -> None:
    def help_s() -> float:
        began = time.monotonic()
        subprocess.run([*PEERGRAD, "--help"], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began

    seconds = bench.medians(
        {
            "learning": lambda: run({"rounds": 100}).summary["timing"]["startup_s"],
            "help": help_s,
            "default": lambda: run({}).seconds,
        }
    )
    show("command start to learning, s", seconds["learning"], at_most=3)
    show("peergrad --help, s", seconds["help"], at_most=0.4)
    show("the default run, whole command, s", seconds["default"], at_most=30)


def batch(bench: Bench) -> None:
    for trials, rounds in ((1, 20_000), (20, 5000)):
        keys = {"algorithm.name": "diffusion", "regret": "off", "rounds": rounds, "trials": trials}
        by_hand = (sys.executable, "-m", "benchmarks.numpy_loop", trials, rounds)
        rates = bench.medians(
            {
                "ours": lambda keys=keys: 8 * run(keys, "--engine=batch").rate,
                "loop": partial(last_number, *by_hand),
            }
        )
        note = f"{rates['ours']:,.0f} and {rates['loop']:,.0f} node updates/s"
        show(f"batch / NumPy loop, {trials} trials", rates["ours"] / rates["loop"], 0.7, note=note)


def dashboard(bench: Bench) -> None:
    from benchmarks.dashboard import rates

    shown, headless = map(statistics.median, rates(bench.runs))
    note = f"{shown:.0f} and {headless:.0f} rounds/s"
    show("with the dashboard / headless", shown / headless, at_least=0.85, note=note)
