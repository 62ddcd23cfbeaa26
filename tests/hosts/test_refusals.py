"""What stops a run on several hosts before it starts: each names the host, the cause, the fix."""

import shlex

from running import settings, until

SMALL = settings(rounds=50, data__dim=5, graph__nodes=3)


def refusal(cluster, *lines):
    output = cluster.run("--hosts", cluster.hosts_file(*lines), *SMALL, status=1)
    assert not (cluster.out / "events.jsonl").exists()
    return output


def said_of(host, output):
    """The host's own lines."""
    lines = output.replace("error: ", "").splitlines()
    [start] = [number for number, line in enumerate(lines) if line.startswith(f"{host}: ")]
    stop = start + 1
    while lines[stop].startswith("  |"):
        stop += 1
    return "\n".join(lines[start : stop + 1])


def test_hosts_that_cannot_be_logged_in_to(cluster):
    with cluster.hosts.cut_off("a"):
        output = refusal(cluster, "a timeout=2", "b port=23", "c user=nobody")
    assert "unreachable: no answer within 2 s" in said_of("a", output)
    assert "timeout=60" in said_of("a", output)
    assert "Connection refused" in said_of("b", output)
    assert "`ssh -p 23 -- b` works" in said_of("b", output)
    assert "the login was refused" in said_of("c", output)
    assert "ssh-copy-id" in said_of("c", output)


def test_a_peergrad_that_is_missing_of_another_version_or_another_program(cluster):
    old = cluster.folder / "old" / "sitecustomize.py"
    old.parent.mkdir()
    old.write_text("import peergrad.base.version as own\nown.VERSION = '0.0.1'\n")
    output = refusal(
        cluster, "a prefix=PATH=/usr/bin", f"b prefix=PYTHONPATH={old.parent}", "c command=false"
    )
    assert "peergrad was not found there" in said_of("a", output)
    assert "command=" in said_of("a", output)
    assert "it has peergrad 0.0.1" in said_of("b", output)
    assert "Install version" in said_of("b", output)
    assert "a different program" in said_of("c", output)
    until(lambda: not cluster.leftovers(), timeout_s=10)


def test_a_port_in_use(cluster):
    output = refusal(cluster, "a", "b ports=22")
    assert "port 22 is in use" in said_of("b", output)
    assert "Widen ports=" in said_of("b", output)


def test_a_blocked_port_and_the_fix_that_is_given(cluster):
    b = cluster.hosts["b"].address
    firewall = f"ip daddr {b} tcp flags == syn tcp dport != {{ 22, 7000-7099 }} drop"
    with cluster.hosts.filtering(firewall):
        output = refusal(cluster, "a", "b")
        assert f"at {b} is blocked for a" in said_of("b", output)
        assert "`b ports=7000-7099`" in said_of("b", output)
        cluster.run("--hosts", cluster.hosts_file("a", "b ports=7000-7099"), *SMALL)


def test_odd_names_stay_arguments(cluster):
    hit = cluster.folder / "hit"
    names = [f"-oProxyCommand=touch {hit}", f"x'; touch {hit}; \"y"]
    lines = [*map(shlex.quote, names), f"a command='x; touch {hit}'"]
    output = refusal(cluster, *lines)
    assert all(said_of(name, output) for name in names)
    assert "was not found there" in said_of("a", output)
    assert not hit.exists()
