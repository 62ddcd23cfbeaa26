"""The recipe of docs/deploying.md, against a real broker on loopback."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from running import until
from services.processes import PRIVATE, Service, free_port, sales

BROKER = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


@pytest.mark.skipif(not BROKER, reason="needs Debian's mosquitto and mosquitto-clients")
def test_no_message_is_lost_while_the_subscriber_or_the_agent_is_away(services, tmp_path):
    page, port = (Path(__file__).parents[2] / "docs/deploying.md").read_text(), str(free_port())
    recipe = re.search(r"(mosquitto_sub .*) &\n\$ peergrad (agent .*)", page.replace("1883", port))

    def start(*command, **options):
        process = services.enter_context(subprocess.Popen(command, cwd=tmp_path, **options))
        services.callback(process.kill)
        return process

    def publish(count, seed):
        cells = (row.split(",") for row in sales(count, seed).splitlines())
        rows = ({"height": float(h), "town": town, "sold": sold} for h, town, sold in cells)
        command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", port, "-q", "1", "-l"]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        subprocess.run([*command, "-t", "plant/3/readings"], input=lines, text=True, check=True)

    (tmp_path / "broker.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n"
    )
    with (log := tmp_path / "broker.log").open("w") as output:
        broker = Service(start(BROKER, "-c", "broker.conf", stderr=output), log)
    broker.wait_for("running")
    services.plan(PRIVATE + "endless = true\nclasses = ['no', 'yes']\n", 1)
    services.coordinator("--patience", 0)
    agent = services.start(*shlex.split(recipe[2]))
    subscriber = start("sh", "-c", f"exec {recipe[1]}")
    broker.wait_for("Sending SUBACK")
    publish(1000, 0)
    until(lambda: services.saved_counts("state").rows == 1000)

    agent.kill()
    subscriber.terminate()
    subscriber.wait()
    publish(200, 1)
    start("sh", "-c", f"exec {recipe[1]}")
    services.start(*shlex.split(recipe[2]))
    until(lambda: services.saved_counts("state").rows == 1200)
    assert services.saved_counts("state").means["accuracy"] > 0.9
