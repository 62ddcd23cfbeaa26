"""How stored_55c6467/ was made: by that release, through its command alone, as make.py says.

Its log is in time order, with a date in four columns and a code for a missing value. Later releases
read all three differently, and must still open what this one made of them.
"""

import os
import shutil
import tempfile
import time
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
from make import (
    HEAT,
    LOSS,
    PACED,
    PAIR,
    PATH,
    SALES,
    SWEEP,
    make_portable,
    make_sweep,
    peergrad,
    record_commands,
    started,
    wait_until,
    write_inputs,
)

STORED = Path(__file__).absolute().with_name("stored_55c6467")
# A signed roster keeps these for good, so they are on a loopback address that no test uses.
ADDRESSES = [f"127.55.64.67:{port}" for port in range(5700, 5704)]

LOG = '[data]\nsource = "log.csv"\ntest = 0.2\n'
RING = '[graph]\nkind = "ring"\nnodes = 4\n'
RETIRE = '[[faults]]\nkind = "retire"\nnodes = [3]\nstart = 20\n'
LIE = '[[faults]]\nkind = "lie"\nnodes = [3]\nattack = "negate"\n'
FINISHED = {
    "log": f'rounds = 100\nengine = "sim"\n{LOG}{PATH}',
    "simulated": f'rounds = 100\nengine = "sim"\n{HEAT}{PATH}{LOSS}',
    "batched": f'rounds = 100\nengine = "batch"\ntrials = 2\n{HEAT}{PATH}{LOSS}',
    "network": f'rounds = 60\nengine = "batch"\n{SALES}{PATH}[model]\nkind = "mlp"\nhidden = [4]\n',
}
KILLED = {
    "flow": PACED + HEAT + PATH + LOSS,
    "killed-log": PACED + LOG + PATH,
    "retired": PACED + HEAT + RING + RETIRE,
    "liar": PACED + HEAT + RING + '[algorithm]\nname = "trimmed-mean"\n' + LIE,
}
FLEET = f'[data]\nsource = "private"\nendless = true\n{PAIR}'
COMPARISON = SWEEP.replace("rounds = 20", "rounds = 20\ntrials = 2") + "".join(
    f'[[compare]]\nlabel = "{name}"\nset = {{ "algorithm.name" = "{name}" }}\n'
    'tune = { "model.rho" = [0.01, 0.1] }\n'
    for name in ("diffusion", "consensus")
)


def write_log():
    random, lines = np.random.default_rng(1), ["year,month,day,hour,wind,heat\n"]
    for row in range(240):
        wind = random.normal(5, 2)
        shown = -999 if row % 40 == 7 else round(wind, 2)
        heat = 60 - wind + random.normal(0, 0.3)
        lines.append(f"2024,5,{1 + row // 24},{row % 24},{shown},{heat:.2f}\n")
    Path("log.csv").write_text("".join(lines))


def make_fleet(addresses):
    """Its roster has seen a node added and retired, a setting changed and a column extended."""
    peergrad(f"keys fleet.toml --coordinator {addresses[0]}")
    lines = [
        "coordinator fleet.toml --state fleet/coordinator",
        "monitor fleet.toml --state fleet/monitor --out fleet/run",
        *(f"agent --data heat-{k}.csv --follow --node {k} --state fleet/{k}" for k in range(2)),
    ]
    Path("more.toml").write_text('[data.schema]\nload = { type = "number", min = 0, max = 40 }\n')
    with started(*(f"{a} --listen-address {b}" for a, b in zip(lines, addresses, strict=True))):
        wait_until(lambda: all(Path("fleet", k, "model/estimates.npz").exists() for k in "01"))
        for change in (
            "add gone --neighbours 0 --out gone-keys",
            "retire gone",
            "set model.rho=0.001",
            "extend more.toml",
        ):
            peergrad(f"fleet {addresses[0]} {change}")
        time.sleep(8)  # every process takes the last change, and saves


def main():
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        Path("expected").mkdir()
        Path("temporary").mkdir()
        os.environ["TMPDIR"] = str(Path.cwd() / "temporary")
        write_inputs()
        write_log()
        for path in Path().glob("*.toml"):
            path.unlink()
        others = {"fleet": FLEET, "sweep": SWEEP, "comparison": COMPARISON}
        for name, text in (FINISHED | KILLED | others).items():
            Path(f"{name}.toml").write_text(text)
        for name in FINISHED:
            peergrad(f"run {name}.toml --out {name}")
        peergrad("predict log log.csv --out expected/log.csv")
        peergrad("predict network sales.csv --out expected/network.csv")
        for name in KILLED:
            with started(f"run {name}.toml --out {name}"):
                wait_until(Path(name, "checkpoints/trial-0-round-40.npz").exists)
            assert not Path(name, "summary.json").exists()
        make_sweep()
        peergrad("compare comparison.toml --jobs 1 --out comparison")
        for figure in (*Path().rglob("*.png"), *Path().rglob("*.pdf")):
            figure.unlink()
        make_fleet(ADDRESSES)
        record_commands(import_module("peergrad.cli").app)
        make_portable(Path.cwd(), ADDRESSES)
        shutil.rmtree(STORED, ignore_errors=True)
        shutil.copytree(Path.cwd(), STORED)


if __name__ == "__main__":
    main()
