"""Hand-started parts on hosts of their own."""

import numpy as np
from byhand.parts import PRIVATE
from namespaces import lab, need
from running import estimates, events, run_here, summary

PAPER = "rounds = 300\n[graph]\nnodes = 3\n[data]\ndim = 40\n"


def test_three_hosts_give_the_estimates_of_one_machine_and_show_none(parts, tmp_path):
    need(hostname="hostname")
    with lab("a", "b", "c") as hosts, hosts.capturing(tmp_path / "wire.pcap"):
        a, b, c = hosts.values()
        parts.address = a.address
        parts.plan(PAPER, 3)
        # Host c is reached at an outer port, as a container is.
        forward = "tcp dport 7000 redirect to 6000"
        chain = f"chain c {{\ntype nat hook prerouting priority -100\n{forward}\n}}"
        need(nft="nftables")
        c.run("nft", "-f", "-", input=f"table ip outer {{\n{chain}\n}}\n")
        behind = ("--listen-address", 6000, "--contact-address", f"{c.address}:7000")
        early = [parts.agent(1, on=b), parts.agent(2, *behind, on=c)]
        early.append(parts.start("monitor", "--out", "run", on=b))
        for part in early:
            part.wait_for("waiting for the coordinator")
        for part in (parts.coordinator("--patience", 200, on=a), parts.agent(0, on=a), *early):
            part.ends_with(0)

    run_here(tmp_path / "here", rounds=300, graph__nodes=3, data__dim=40, engine="sim")
    out, expected = tmp_path / "run", estimates(tmp_path / "here")
    assert np.abs(estimates(out) - expected).max() < 1e-10
    assert abs(summary(out)["gap_db"] - summary(tmp_path / "here")["gap_db"]) < 1e-6
    started = {event["node"]: event for event in events(out, "started", role="agent")}
    assert [started[node]["host"] for node in range(3)] == ["a", "b", "c"]
    assert started[2]["address"] == f"tcp://{c.address}:7000"

    wire = (tmp_path / "wire.pcap").read_bytes()
    assert len(wire) > summary(out)["messages"]["bytes"]
    assert not any(weight.tobytes() in wire for weight in expected.ravel())


def test_a_blocked_port_is_named_with_its_host_and_the_mend(parts):
    need(hostname="hostname")
    with lab("a", "b", "c") as hosts:
        a, b, c = hosts.values()
        parts.address = a.address
        parts.plan(PRIVATE, 2)
        walls = ("tcp dport 6000 drop", f"ip saddr {c.address} tcp dport 5700 drop")
        with hosts.filtering(*walls):
            parts.coordinator(on=a).wait_for("listening")
            walled_in = parts.agent(0, "--data", "-", "--listen-address", 6000, on=b)
            walled_out = parts.agent(1, "--data", "-", on=c)
            said = walled_in.ends_with(1)
            assert "agent 0 on b: " in said
            assert f"reach tcp://{b.address}:6000: packets to it are lost" in said
            assert "open it in the firewall" in said
            said = walled_out.ends_with(1)
            assert f"agent 1 on c: Cannot reach the coordinator at {a.address}:5700" in said
            assert "open port 5700" in said
