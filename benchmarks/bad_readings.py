"""Four air-quality gateways forecast the next hour's PM2.5, and one's sensors go wrong.

From its second month on, 5% of that gateway's readings are a code, a glitch, or stuck. Each
gateway's saved model is then scored on its next 2,000 hours, which are clean.
"""

import csv
import gzip
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import ONE_THREAD, PEERGRAD, Bench, show, skip
from peergrad.api import open_run

STATIONS = ("Aotizhongxin", "Changping", "Dingling", "Dongsi")
SENSORS = ("PM2.5", "PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "RAIN", "WSPM")
MONTH, LEARNED, TESTED, BAD_SHARE = 720, 6300, 2000, 0.05
SCENARIO = '[graph]\nkind = "ring"\nnodes = 4\n[data]\nsource = "private"\n'
FAULTS = ("clean", "-999", "65535", "12345.6", "stuck", "stuck for good")


def readings(folder: Path, station: str) -> np.ndarray:
    with gzip.open(folder / f"{station}.csv.gz", "rt") as file:
        rows = [
            [row[name].replace("NA", "nan") for name in SENSORS] for row in csv.DictReader(file)
        ]
    return np.array(rows[: LEARNED + TESTED + 1], dtype=float)


def spoiled(values: np.ndarray, fault: str, seed: int = 0) -> np.ndarray:
    """Each sensor has its own bad hours. A stuck one has a day and a half in every month."""
    values, rng = values.copy(), np.random.default_rng(seed)
    later = values[MONTH:]
    if fault == "stuck":
        for column in range(len(SENSORS)):
            for month in range(0, len(later), MONTH):
                start = month + rng.integers(MONTH - (hours := int(BAD_SHARE * MONTH)))
                later[start : start + hours, column] = later[start : start + 1, column]
    elif fault == "stuck for good":  # one sensor of the eleven
        later[:, 1] = later[~np.isnan(later[:, 1]), 1][0]
    elif fault != "clean":
        later[rng.random(later.shape) < BAD_SHARE] = float(fault)
    return values


def lines_of(values: np.ndarray) -> list[str]:
    """The label comes from the same sensor as the first feature, an hour later."""
    rows = np.column_stack([values[:-1], values[1:, 0]])
    return [",".join([*SENSORS, "next"]), *(",".join(f"{x:g}" for x in row) for row in rows)]


def errors(stations: list[np.ndarray], fault: str, scratch: Path) -> np.ndarray:
    """Each gateway's RMSE, after a fleet of real processes has learned through pipes."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "plan.toml").write_text(SCENARIO)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with ExitStack() as running:

        def start(*arguments: str) -> subprocess.Popen:
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen([*PEERGRAD, *arguments], cwd=folder, env=ONE_THREAD, **pipes)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        start("coordinator", "plan.toml", "--listen-address", address, "--patience", "200")
        flags = ("--data", "-", "--coordinator", address)
        agents = [start("agent", "--node", str(k), "--out", f"m{k}", *flags) for k in range(4)]
        learned = [spoiled(stations[0], fault), *stations[1:]]
        streams = [[f"{line}\n" for line in lines_of(own[: LEARNED + 1])] for own in learned]
        for agent, lines in zip(agents, streams, strict=True):
            print(*lines[:MONTH], sep="", end="", file=agent.stdin, flush=True)
        for agent in agents:  # the encoding is that of the first month
            next(line for line in agent.stderr if "joining at round" in line)
        with ThreadPoolExecutor(len(agents)) as writers:
            rests = ["".join(lines[MONTH:]) for lines in streams]
            said = [*writers.map(subprocess.Popen.communicate, agents, rests)]
        assert not any(agent.returncode for agent in agents), said
    found = []
    for node, own in enumerate(stations):
        (folder / "test.csv").write_text("\n".join(lines_of(own[LEARNED:])))
        predicted = np.asarray(open_run(folder / f"m{node}").predict(folder / "test.csv"), float)
        found.append(np.sqrt(np.nanmean((predicted - own[LEARNED + 1 :, 0]) ** 2)))
    return np.array(found)


def bad_readings(bench: Bench) -> None:
    if bench.public_files is None:
        skip("Bad readings at one of four gateways", "PEERGRAD_TEST_DATA is not set")
        return
    stations = [readings(bench.public_files / "data/beijing", name) for name in STATIONS]
    runs = bench.interleaved({f: partial(errors, stations, f, bench.scratch) for f in FAULTS})
    clean = np.median(runs.pop("clean"), axis=0)
    show("Mean RMSE of four gateways, with clean readings", clean.mean(), note=str(clean.round(1)))
    for fault, own in runs.items():
        ratios = np.median(own, axis=0) / clean
        note = str(ratios.round(3))
        show(f"Worst gateway's RMSE over its clean one: {fault}", ratios.max(), 0, 1.05, note)
