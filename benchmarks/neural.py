"""The figures of docs/results.md and of rare labels: `python -m benchmarks.neural [GROUP ...]`.

None is timed, so a busy machine gives the same. All but `rare` read Fashion-MNIST, and `twin` and
`cnn` need PyTorch.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from benchmarks.measure import ONE_THREAD, PEERGRAD, show
from peergrad.api import open_run, run
from peergrad.experiments.runner import Run
from peergrad.learning.model import Samples
from peergrad.results.folder import RunFolder
from peergrad.scenario import Scenario, scenario_from
from peergrad.scenario.prepare import prepare

SEEDS = (1, 2, 3)
LOSSY = {"faults": [{"kind": "loss", "probability": 0.3}]}
SORTED = {"data.split": "sorted"}
#: A network of 196-32-10, on images pooled to 14 × 14.
SETTING = {
    "rounds": 1500,
    "engine": "batch",
    "baselines": False,
    "graph": {"kind": "ring", "nodes": 8},
    "data": {"source": "fashion-mnist", "pool": 2, "batch_size": 32},
    "model": {"kind": "mlp"},
    "algorithm": {"step": "cosine", "mu": 0.05, "momentum": 0.9},
}
TWIN = """
from torch import nn

def twin(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))
"""
CNN = """
rounds = 1500
checkpoint = 100
baselines = false
graph = { kind = "ring", nodes = 8 }
data = { source = "fashion-mnist", batch_size = 32 }
model = { kind = "cnn:cnn" }
faults = [
    { kind = "loss", probability = 0.3 },
    { kind = "crash", nodes = [3], start = 300, end = 450 },
]
"""
KILLED_AFTER_ROUND = 700


def setting(changes: dict[str, Any]) -> Scenario:
    """`SETTING`, with these dotted keys changed."""
    return scenario_from(SETTING).with_values(changes)


def summaries(changes: dict[str, Any]) -> list[dict[str, Any]]:
    """One for each seed."""
    done = []
    for seed in SEEDS:
        prepared = prepare(setting(changes | {"seed": seed}))
        with TemporaryDirectory() as scratch, Run(prepared, RunFolder(scratch)) as one:
            done.append(one.execute())
    return done


def accuracy(done: list[dict[str, Any]], baseline: str | None = None) -> float:
    """The worst node's on the test images, in percent, as a mean over the seeds."""
    tests = [summary["test"][baseline] if baseline else summary["test"] for summary in done]
    return 100 * statistics.mean(test["accuracy"] for test in tests)


def _each_seed(done: list[dict[str, Any]]) -> str:
    return ", ".join(f"{accuracy([summary]):.2f}" for summary in done)


def table(_: Path) -> None:
    for case, keys, target in (
        ("iid", {}, 85.0),
        ("sorted", SORTED, 84.0),
        ("sorted, 30% loss", SORTED | LOSSY, 83.4),
    ):
        done = summaries(keys | {"baselines": "faults" not in keys})
        show(f"flow-diffusion, {case}", accuracy(done), target, note=_each_seed(done))
        for baseline in () if "faults" in keys else ("centralized", "alone"):
            show(f"{baseline}, {case}", accuracy(done, baseline))
        show(f"diffusion, {case}", accuracy(summaries(keys | {"algorithm.name": "diffusion"})))


def twin(folder: Path) -> None:
    (folder / "twin.py").write_text(TWIN)
    module = {"model.kind": f"{folder / 'twin'}:twin"}
    prepared = [prepare(setting(keys)) for keys in ({}, module)]
    table, rng = prepared[0].dataset.test, np.random.default_rng(0)
    ours, theirs = (each.config.model for each in prepared)
    worst = 0.0
    for rows in rng.integers(len(table.targets), size=(100, 32)):
        w, batch = ours.initial(rng), Samples(table.features[rows], table.targets[rows])
        worst = max(worst, np.abs(ours.gradient(w, batch) - theirs.gradient(w, batch)).max())
    show("torch against mlp: the gradient, over 100 batches", worst, at_most=1e-5)
    for case, keys in (("iid", {}), ("sorted, 30% loss", SORTED | LOSSY)):
        mlp, torch = accuracy(summaries(keys)), accuracy(summaries(keys | module))
        note = f"{torch:.2f} against {mlp:.2f}"
        show(f"torch against mlp: accuracy, {case}", abs(torch - mlp), at_most=0.5, note=note)


def cnn(folder: Path) -> None:
    """The example's network, live, through a node's crash and then SIGKILL of every process."""
    out, here = folder / "run", {"cwd": folder, "env": ONE_THREAD}
    subprocess.run([*PEERGRAD, "init", "torch"], check=True, capture_output=True, **here)
    (folder / "cnn.toml").write_text(CNN)
    quiet = {"stdout": subprocess.DEVNULL, **here}
    with subprocess.Popen([*PEERGRAD, "run", "cnn.toml", "--out", out], **quiet) as launcher:
        try:
            while max(_rounds(out, "checkpoint"), default=0) < KILLED_AFTER_ROUND:
                if launcher.poll() is not None:
                    raise subprocess.CalledProcessError(launcher.returncode, launcher.args)
                time.sleep(0.1)
        finally:
            _kill_with_children(launcher.pid)
    subprocess.run([*PEERGRAD, "run", "--resume", out], check=True, **quiet)
    summary = open_run(out).summary
    story = ", ".join(f"{e} {_rounds(out, e)}" for e in ("died", "rejoined", "resumed-run"))
    show("CNN, live: the worst node's accuracy", accuracy([summary]), 85.0, note=story)
    show("CNN, live: nodes alive at the end", summary["nodes"]["alive"], 8)
    scores = summary["test"]["nodes"]
    worst = summary["nodes"]["names"][scores.index(min(scores))]
    command = [*PEERGRAD, "predict", out, "fashion-mnist", f"--node={worst}", "--out=labels.csv"]
    printed = subprocess.check_output(command, text=True, **here).lower()
    score = float(printed.partition("accuracy ")[2].split()[0])
    show("CNN, live: predict's score less the summary's", abs(score - min(scores)), at_most=1e-6)


def _rounds(out: Path, event: str) -> list[int]:
    path = out / "events.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line["round"] for line in map(json.loads, lines) if line["event"] == event]


def _kill_with_children(pid: int) -> None:
    """All are stopped first, so that none sees another die and tidies up."""
    with suppress(psutil.NoSuchProcess):
        family = [launcher := psutil.Process(pid), *launcher.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, number)


def rare(folder: Path) -> None:
    """One row in a hundred is positive: five Gaussian readings, each shifted by 0.9 in those."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import recall_score, roc_auc_score

    rng = np.random.default_rng(0)
    labels = rng.random(120_000) < 0.01
    rows = rng.normal(size=(len(labels), 5)) + 0.9 * labels[:, None]
    train, test = (rows[:20_000], labels[:20_000]), (rows[20_000:], labels[20_000:])
    chances = LogisticRegression(class_weight="balanced").fit(*train).predict_proba(test[0])[:, 1]
    pooled = {
        "auc": roc_auc_score(test[1], chances),
        "recall": recall_score(test[1], chances > 0.5),
    }
    keys = {"rows": train[0], "targets": train[1], "test": test, "graph": {"nodes": 6}}
    keys |= {"regret": "off", "baselines": False, "quiet": True}
    plain = run(**keys, engine="batch", out=folder / "plain").summary["test"]
    show(
        "rare labels, no weights: recall", plain["recall"], note=f"accuracy {plain['accuracy']:.3f}"
    )
    for case, own in (
        ("live", {}),
        ("30% loss", LOSSY | {"engine": "batch"}),
        ("async", {"engine": "sim", "mode": "async"}),
        ("mlp", {"engine": "batch", "data": {"batch_size": 32}, "model": {"kind": "mlp"}}),
    ):
        model = own.get("model", {}) | {"class_weight": "balanced"}
        ours = run(**keys | own | {"model": model}, out=folder / case).summary["test"]
        for measure, most in (("auc", 0.02), ("recall", 0.05)):
            note = f"{ours[measure]:.4f} against {pooled[measure]:.4f}"
            gap = abs(ours[measure] - pooled[measure])
            show(
                f"rare labels, {case}: {measure} from scikit-learn's", gap, at_most=most, note=note
            )


def main() -> None:
    groups = {group.__name__: group for group in (table, twin, cnn, rare)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.neural", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    chosen = parser.parse_args().groups or groups
    if unknown := set(chosen) - set(groups):
        parser.error(f"no group {unknown.pop()!r}; choose from {', '.join(groups)}")
    for name in chosen:
        with TemporaryDirectory() as scratch:
            groups[name](Path(scratch))


if __name__ == "__main__":
    main()
