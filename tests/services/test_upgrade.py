"""A fleet that release 55c6467 founded and changed goes on with its keys, roster and state."""

import json
import shutil
import signal
from pathlib import Path

from released import placeholders
from running import peergrad_here, until

from peergrad.api import open_run

STORED = Path(placeholders.__file__).parent / "stored_55c6467"


def test_it_carries_on_as_it_is_and_takes_changes_after_one_step(services, tmp_path):
    placeholders.unpack(STORED, tmp_path)
    services.address = json.loads((tmp_path / "keys/public.json").read_text())["address"]
    for path in (tmp_path / "fleet").rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)

    def start():
        coordinator = services.start("coordinator", "fleet.toml", "--state", "fleet/coordinator")
        coordinator.wait_for("listening")
        flags = [("--data", f"heat-{k}.csv", "--follow", "--state", f"fleet/{k}") for k in range(2)]
        agents = [services.agent(k, "fleet.toml", *own) for k, own in enumerate(flags)]
        until(lambda: services.fleet("list").count(" learning  4 ") == 2, 240)
        return [coordinator, *agents]

    processes = start()
    assert "retired: gone" in services.fleet("list")
    assert "peergrad keys --upgrade" in services.fleet("set", "model.rho=0.002", status=2)
    for process in processes:
        process.process.send_signal(signal.SIGTERM)
        assert "peergrad keys --upgrade" in process.ends_with(130)
    for name in ("coordinator", "0", "1"):
        kept = [tmp_path / "fleet" / name, *(tmp_path / "fleet" / name).rglob("[!.]*")]
        assert [path for path in kept if path.stat().st_mode & 0o077] == []

    # Two disks are lost too, so the old roster must be passed on, and be checked.
    assert peergrad_here("keys", "--upgrade", cwd=tmp_path).returncode == 0
    shutil.rmtree(tmp_path / "fleet/coordinator")
    shutil.rmtree(tmp_path / "fleet/1")
    (tmp_path / "keys/roster").unlink()
    _, *agents = start()
    gone = services.agent("gone", "fleet.toml", "--keys", "gone-keys", "--data", "heat.csv")
    assert "node gone was retired" in gone.ends_with(2)
    services.fleet("set", "model.rho=0.002")
    for node, agent in enumerate(agents):
        agent.wait_for("change 5: set model.rho=0.002")
        until(lambda node=node: services.saved_round(f"fleet/{node}"), 240)
        assert "--upgrade" not in agent.said
        assert open_run(tmp_path / f"fleet/{node}/model").score(tmp_path / "heat-test.csv") > 0.9
