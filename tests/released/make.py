"""How stored/ was made: by release 74c4423, through its command alone.

    python -m venv release && release/bin/pip install PATH_OF_A_CHECKOUT_OF_74c4423
    PYTHONPATH=tests release/bin/python tests/released/make.py

Never run it with later code: the files stand for what users have on their disks. They are as the
release left them, except that logs are dropped, and that paths, ports and the host's
name are placeholders. The keys guard nothing. `expected/` holds what the release itself predicted,
and its estimates for a run that was killed between two trials.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import psutil
import typer
from placeholders import ADDRESSES, FOLDER, free_addresses, substitute

STORED = Path(__file__).absolute().with_name("stored")
PEERGRAD = str(Path(sys.executable).with_name("peergrad"))

HEAT = '[data]\nsource = "heat.csv"\ntest = "heat-test.csv"\n'
SALES = '[data]\nsource = "sales.csv"\ntest = 0.2\n'
PATH = '[graph]\nkind = "path"\nnodes = 3\n'
PAIR = '[graph]\nfile = "pair.edges"\n'
PACED = "rounds = 120\ncheckpoint = 40\npace = 150\n"
LOSS = '[[faults]]\nkind = "loss"\nprobability = 0.3\nburst = 3\n'
DIFFUSION = '[algorithm]\nname = "diffusion"\n'

# None has a `format` key, as few that are written by hand do.
FINISHED = {
    "regression": f"rounds = 40\n{HEAT}{PATH}",
    "classes": f'rounds = 30\nengine = "sim"\n{SALES}{PATH}',
}
KILLED = {
    "diffusion": PACED + HEAT + PATH + DIFFUSION + LOSS,
    "flow": PACED + HEAT + PATH,
    "flow-lossy": PACED + SALES + PATH + LOSS,
    "trials": f"trials = 2\nrounds = 30\npace = 100\n{HEAT}{PAIR}",
    "flow-async": f'{PACED}mode = "async"\n{SALES}{PATH}',
}
FLEETS = {
    "shared": f"rounds = 600\npace = 250\n{HEAT}{PAIR}",
    "private": f'rounds = 600\npace = 250\n[data]\nsource = "private"\n{PAIR}',
}
SWEEP = f'rounds = 20\nengine = "batch"\n{HEAT}{PAIR}'


def write_inputs():
    random = np.random.default_rng(0)
    for name, count in (("heat", 120), ("heat-test", 30), ("heat-0", 60), ("heat-1", 60)):
        # A heavy tail, and a label far from zero: what a step rule and an intercept react to.
        load, wind = random.lognormal(0, 1, count), random.normal(5, 2, count)
        heat = 60 + 3 * load - wind + random.normal(0, 0.3, count)
        rows = (f"{a:.2f},{b:.2f},{c:.2f}\n" for a, b, c in zip(load, wind, heat, strict=True))
        Path(f"{name}.csv").write_text("load,wind,heat\n" + "".join(rows))
    pairs = zip(random.normal(5000, 100, 100), random.choice(["Ayr", "Ely"], 100), strict=True)
    rows = (f"{size:.0f},{town},{'yes' if size > 5000 else 'no'}\n" for size, town in pairs)
    Path("sales.csv").write_text("size,town,sold\n" + "".join(rows))
    Path("pair.edges").write_text("0 1\n")
    for name, text in (FINISHED | KILLED | FLEETS | {"sweep": SWEEP}).items():
        Path(f"{name}.toml").write_text(text)


def peergrad(line):
    subprocess.run([PEERGRAD, *line.split()], check=True)


@contextmanager
def started(*lines):
    """Leaving kills them all at one moment, as a power cut would."""
    with ExitStack() as held:
        processes = [held.enter_context(psutil.Popen([PEERGRAD, *line.split()])) for line in lines]
        try:
            yield processes
        finally:
            living = [each for each in processes if each.poll() is None]
            living += [child for each in living for child in each.children(recursive=True)]
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for each in living:
                    each.send_signal(number)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def put_back(name):
    """What happens to the folder inside the block is undone."""
    shutil.copytree(name, "aside")
    yield
    shutil.rmtree(name)
    Path("aside").rename(name)


def make_killed(name):
    saved = "trial-0.npz" if name == "trials" else "trial-0-round-40.npz"
    with started(f"run {name}.toml --out {name}"):
        wait_until(Path(name, "checkpoints", saved).exists)
    assert not Path(name, "summary.json").exists()
    if name == "trials":
        with put_back(name):
            peergrad(f"run --resume {name}")
            shutil.copy(f"{name}/estimates.npz", f"expected/{name}.npz")


def make_interrupted():
    """Unlike a killed run, it has a summary and a model."""
    with started("run flow.toml --out interrupted") as (process,):
        wait_until(Path("interrupted/checkpoints/trial-0-round-40.npz").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


def make_sweep():
    with started("sweep sweep.toml --vary seed=1..3 --set trials=2 --jobs 1 --out sweep"):
        wait_until(Path("sweep/cells/0001/events.jsonl").exists)
    assert not Path("sweep/cells/0002").exists()


def make_fleet(name, addresses):
    lines = [
        f"coordinator {name}.toml --state {name}/coordinator",
        f"monitor {name}.toml --state {name}/monitor --out {name}/run",
    ]
    for node in range(2):
        own = f"--data heat-{node}.csv" if name == "private" else f"{name}.toml"
        lines.append(f"agent {own} --node {node} --state {name}/{node}")
    lines = [f"{line} --listen-address {at}" for line, at in zip(lines, addresses, strict=True)]
    with started(*lines):
        wait_until(lambda: all(Path(name, k, "model/estimates.npz").exists() for k in "01"))
        time.sleep(0.2)  # an agent saves its state just after its model
    assert not Path(name, "run/summary.json").exists()


def record_commands(app):
    def flags(command):
        options = (each for each in command.params if each.param_type_name == "option")
        return sorted(flag for each in options for flag in (*each.opts, *each.secondary_opts))

    group = typer.main.get_command(app)
    listed = {"": flags(group)} | {name: flags(each) for name, each in group.commands.items()}
    Path("commands.json").write_text(json.dumps(listed, indent=1) + "\n")


def make_portable(folder, addresses):
    for dropped in [*folder.rglob("logs"), folder / "temporary"]:
        shutil.rmtree(dropped)
    pieces = {str(folder): FOLDER} | dict(zip(addresses, ADDRESSES, strict=True))
    substitute(folder, pieces, {os.uname().nodename: "host"})
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                content = f"{arrays.get('meta')} ".encode() + bytes(arrays.get("packed", b""))
        for word in (str(folder), sys.prefix, os.uname().nodename):
            assert not re.search(rf"(?<!\w){re.escape(word)}\b".encode(), content), (path, word)


def main():
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        addresses = free_addresses()
        Path("expected").mkdir()
        Path("temporary").mkdir()
        os.environ["TMPDIR"] = str(Path.cwd() / "temporary")  # a killed launcher leaves a folder
        write_inputs()
        for name in FINISHED:
            peergrad(f"run {name}.toml --out {name}")
        Path("model").mkdir()
        for name in ("model.json", "estimates.npz"):
            shutil.copy(f"classes/{name}", "model")
        peergrad("predict model sales.csv --out expected/model.csv")
        peergrad("predict regression heat-test.csv --out expected/regression.csv")
        for name in KILLED:
            make_killed(name)
        make_interrupted()
        make_sweep()
        peergrad(f"keys shared.toml --coordinator {addresses[0]}")
        for name in FLEETS:
            make_fleet(name, addresses)
        make_portable(Path.cwd(), addresses)
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(Path.cwd(), STORED)


if __name__ == "__main__":
    main()
