"""A fleet is founded once, and its owner's commands leave no trap behind."""

import resource

import zmq
from running import peergrad, until
from services.processes import ENDLESS, HEADER, sales

from peergrad.base.version import VERSION
from peergrad.protocol.membership import UNSTATED_VERSION, Enquiry, Heartbeat
from peergrad.protocol.messages import Contact, Refusal
from peergrad.protocol.packing import pack, unpack
from peergrad.protocol.sockets import Sockets

PLAN = f"pace = 400\n{ENDLESS}"


def start(services, name, state, *flags):
    agent = services.agent(name, "--data", "-", "--state", state, *flags)
    agent.feed(HEADER + sales(1000, 0))
    return agent


def heard(services):
    return {str(node["name"]): node["heard"] for node in services.status()["nodes"]}


def test_a_rekeyed_member_ends_the_run_that_a_retired_node_has_founded(services, tmp_path):
    services.plan(PLAN, 3)
    coordinator = services.coordinator("--patience", 0)
    honest = start(services, 0, "a0")
    until(lambda: services.saved_round("a0"), 240)
    real = services.roll().founding.run
    services.fleet("retire", 2)
    services.fleet("rekey", 0, "--out", "k0")
    honest.ends_with(2)
    coordinator.kill()

    services.coordinator("--patience", 0).wait_for("listening")
    retired, misled = start(services, 2, "a2"), start(services, 1, "a1")
    until(lambda: services.saved_round("a1") and services.saved_round("a2"), 240)
    assert "Start a member with its --state" in services.fleet("link", 0, 1, status=2)
    honest = start(services, 0, "a0", "--keys", "k0")  # a key that this coordinator never saw
    assert "node 2 was retired" in retired.ends_with(2)
    until(lambda: services.roll().up == [0])
    assert services.roll().founding.run == real

    misled.wait_for("keep this one")
    misled.feed(sales(300, 1))
    until(lambda: services.saved_counts("a1").rows == 1300, 240)
    assert "refused" not in honest.said


def test_a_node_that_is_added_while_the_monitor_is_down_is_shown(services):
    services.plan(PLAN, 2)
    coordinator = services.coordinator("--patience", 200, "--state", "hub")
    monitor = services.start("monitor", "--out", "run", "--state", "m")
    for node in range(2):
        start(services, node, f"a{node}")
    until(lambda: heard(services) == {"0": 1, "1": 1}, 240)
    monitor.kill()
    services.fleet("add", "gw", "--neighbours", 0, "--out", "k")
    start(services, "gw", "gw", "--keys", "k")
    until(lambda: services.saved_round("gw"), 240)

    # With the coordinator away, the monitor is sure to refuse the new key at first.
    coordinator.kill()
    monitor = services.start("monitor", "--state", "m")
    monitor.wait_for("listening")
    before = (services.folder / "run/status.json").stat().st_mtime
    until(lambda: (services.folder / "run/status.json").stat().st_mtime > before + 1, 240)
    services.coordinator("--state", "hub")
    until(lambda: heard(services) == {"0": 2, "1": 1, "gw": 1}, 240)


def test_keys_on_a_full_disk_name_the_file_and_can_be_tried_again(services, tmp_path):
    def little_room():  # for a secret, but not for public.json
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    def fails_and_then_works(folder, *words):
        done = peergrad(*words, "--out", folder, cwd=tmp_path, preexec_fn=little_room)
        assert (done.returncode, [*(tmp_path / folder).iterdir()]) == (1, [])
        assert f"Cannot write {folder}/public.json: File too large" in done.stderr
        return peergrad(*words, "--out", folder, cwd=tmp_path, check=True).stdout

    services.plan(PLAN, 2, keys=False)
    fails_and_then_works("keys", "keys", "plan.toml", "--coordinator", services.address)
    services.coordinator("--patience", 0).wait_for("listening")
    start(services, 0, "a0")
    until(lambda: services.roll().begun, 240)
    assert "change 1: " in fails_and_then_works("new", "fleet", services.address, "rekey", 1)


def test_a_process_of_another_release_is_told_both_versions(services):
    services.plan(PLAN, 2)
    services.coordinator()
    with Sockets(services.keys.of_node("0")) as sockets:
        coordinator = Contact(f"tcp://{services.address}", services.keys.public.coordinator)
        line = sockets.connect(zmq.DEALER, coordinator, 2**20)
        restarted = Heartbeat(0, "session", "host", "tcp://127.0.0.1:1", "digest", run="run")
        for request in (Enquiry(UNSTATED_VERSION, "0"), restarted):
            line.send(pack(request))
            assert line.poll(240_000)
            reason = unpack(line.recv(), Refusal).reason
            assert f"has peergrad {VERSION}, and this process has {UNSTATED_VERSION}" in reason
    assert not services.roll().begun
