"""Starts a supervisor: `python -m peergrad.deploy.supervise [--remote [LAUNCHER'S KEY]]`.

It greets before it loads anything heavy, so that a slow host is not taken for an absent one.
"""

import os
import sys
from importlib.metadata import version

from peergrad.deploy.greeting import Greeting

# -P keeps the current folder off the path, where a user's agents.py or random.py may lie.
COMMAND = (sys.executable, "-P", "-m", "peergrad.deploy.supervise")


def main(remote: str = "", launcher_key: str = "") -> None:
    for library in ("OMP", "OPENBLAS", "MKL"):  # before NumPy loads: one process, one core
        os.environ[f"{library}_NUM_THREADS"] = "1"
    greeting, seal = Greeting(version("peergrad")), None
    if launcher_key:
        from peergrad.deploy.seal import Seal

        seal = Seal()
        seal.meet(launcher_key)
        greeting = greeting._replace(key=seal.public)
    os.write(1, greeting.line())

    from peergrad.deploy.supervisor import Supervisor
    from peergrad.deploy.uplink import Uplink

    Supervisor(Uplink(bool(remote), seal)).serve()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
