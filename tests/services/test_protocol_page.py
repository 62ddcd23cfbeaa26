"""The protocol page is enough to write an agent, and `monitor` has the features of `run`."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
from running import estimates, events, until
from services.processes import free_port

FOREIGN = Path(__file__).with_name("foreign_agent.py")
PLAN = """rounds = 1500
graph = {kind = "path", nodes = 3}
data = {source = "rows.csv"}
model = {rho = 1e-9}
algorithm = {name = "diffusion", step = "constant", mu = 0.01, average = false}
"""


def test_an_agent_written_from_the_page_learns_with_the_others(services):
    assert "peergrad" not in FOREIGN.read_text()
    x = np.random.default_rng(1).normal(size=(3000, 2))
    x = (x - x.mean(0)) / x.std(0)
    rows = np.column_stack([x, x @ [2, -1]])
    np.savetxt(services.folder / "rows.csv", rows, delimiter=",", header="a,b,y", comments="")
    services.plan(PLAN, 3, keys=False)
    where = ("--no-encrypt", "--coordinator", services.address)
    coordinator = services.coordinator(
        "--no-encrypt", "--listen-address", services.address, "--patience", 600
    )
    coordinator.wait_for("listening on")
    agents = [services.agent(k, "plan.toml", *where, "--out", f"model-{k}") for k in (0, 2)]
    command = [sys.executable, "-I", FOREIGN, services.address, "1"]
    own = json.loads(subprocess.check_output(command, timeout=240))
    for agent in agents:
        assert "neighbour-silent" not in agent.ends_with(0)
    # Only the foreign agent's labels have an offset, of 3. All three nodes end at a third of it.
    theirs = [estimates(services.folder / f"model-{k}").ravel() for k in (0, 2)]
    np.testing.assert_allclose([own, *theirs], [[2, -1, 1]] * 3, atol=0.25)


def test_a_hand_started_monitor_serves_prometheus(services):
    services.plan('rounds = 100_000\npace = 50\ngraph = {kind = "path", nodes = 2}', 2)
    services.coordinator("--patience", 600)
    monitor = services.start("monitor", "--out", "run", "--prometheus", port := free_port())
    for node in range(2):
        services.agent(node)
    until(lambda: (services.folder / "run/events.jsonl").exists() and services.status()["round"])
    until(lambda: events(services.folder / "run", "learning"))

    def page():
        return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()

    until(lambda: all(b'peergrad_node_up{node="%d"} 1.0' % node in page() for node in range(2)))
    assert "--prometheus cannot listen" in services.start(
        "monitor", "--prometheus", port
    ).ends_with(2)
    assert monitor.process.poll() is None
