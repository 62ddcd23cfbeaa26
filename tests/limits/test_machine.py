"""Limits as Docker, Slurm, NFS and macOS set them, on made-up files and system calls."""

import fcntl
import os
import resource
import stat
import threading
from unittest.mock import Mock

import pytest
import zmq
from running import run_here

from peergrad.base import files, machine
from peergrad.base.errors import InputError
from peergrad.deploy import slurm
from peergrad.deploy.hosts_file import Site
from peergrad.deploy.ssh import Ssh
from peergrad.protocol.control import Read
from peergrad.protocol.messages import Contact
from peergrad.protocol.sockets import Sockets
from peergrad.results.folder import Metric, RunFolder, read_excerpt

MB = 2**20
CGROUPS = {
    "a Slurm step, limited by its job": {
        "proc/self/cgroup": "0::/job/step\n",
        "groups/job/step/memory.max": "max",
        "groups/job/step/memory.current": 1,
        "groups/job/step/cpu.max": "max 100000",
        "groups/job/memory.max": 100 * MB,
        "groups/job/memory.current": 90 * MB,
        "groups/job/memory.stat": f"anon 1\ninactive_file {30 * MB}\n",
        "groups/job/cpu.max": "250000 100000",
        "groups/job/pids.max": 60,
        "groups/job/pids.current": 10,
    },
    "Docker on version 1, which mounts the container's group as the root": {
        "proc/self/cgroup": "5:pids:/docker/a\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n",
        "groups/memory/memory.limit_in_bytes": 100 * MB,
        "groups/memory/memory.usage_in_bytes": 90 * MB,
        "groups/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MB}\n",
        "groups/cpu,cpuacct/cpu.cfs_quota_us": 250000,
        "groups/cpu,cpuacct/cpu.cfs_period_us": 100000,
        "groups/pids/pids.max": 60,
        "groups/pids/pids.current": 10,
    },
}


@pytest.mark.parametrize("setting", CGROUPS)
def test_cgroups_limit_memory_cores_and_threads(tmp_path, monkeypatch, setting):
    for name, content in (CGROUPS[setting] | {"proc/meminfo": "MemAvailable: 9000000 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "none")
    assert (machine.free_memory(), machine.cores()) == (9_216_000_000, 64)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "groups")
    assert (machine.free_memory(), machine.cores(), machine.free_threads()) == (40 * MB, 3, 50)
    with pytest.raises(InputError, match="MB of free memory, and this machine has 40"):
        run_here(tmp_path / "live")
    with pytest.raises(InputError, match="on the batch engine, which may use"):
        run_here(tmp_path / "batch", engine="batch", data__dim=100_000, rounds=2, regret="off")


def test_a_refused_request_for_descriptors_is_lowered(monkeypatch):
    def as_macos(_, limits):
        if limits[0] > 10_240:
            raise ValueError("not allowed")

    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", as_macos)
    assert machine.raise_descriptor_limit() == 8192


def test_a_node_may_have_over_1023_neighbours():
    if machine.raise_descriptor_limit() < 4096:
        pytest.skip("needs 4,096 open files")
    with Sockets() as sockets:
        links = [sockets.connect(zmq.PUSH, Contact(f"inproc://{k}"), 100) for k in range(1100)]
        assert not any(link.closed for link in links)


def test_the_lock_is_one_that_nfs_passes_to_its_server(tmp_path, monkeypatch):
    def as_nfs(file, operation, flock=fcntl.flock):
        if stat.S_ISREG(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode):
            assert operation & fcntl.LOCK_SH or fcntl.fcntl(file, fcntl.F_GETFL) & os.O_RDWR
            flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_nfs)
    with RunFolder(tmp_path).locked():
        assert files.is_locked(tmp_path)
        with pytest.raises(InputError, match="still going"), RunFolder(tmp_path).locked():
            pass
    assert not files.is_locked(tmp_path)
    assert not [*tmp_path.iterdir()]


def test_one_who_waited_for_a_lock_holds_the_file_that_others_see(tmp_path, monkeypatch):
    first, waiting, got = files.lock(tmp_path), threading.Event(), []
    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda *given: (waiting.set(), flock(*given)))
    second = threading.Thread(target=lambda: got.append(files.lock(tmp_path, wait=True)))
    second.start()
    waiting.wait()
    files.unlock(tmp_path, first)
    second.join()
    assert files.is_locked(tmp_path)
    files.unlock(tmp_path, got[0])


def test_srun_gets_no_option_that_old_releases_lack():
    slurm.Srun().open(host := Mock(), Site("a"))
    assert "--overlap" not in host.open.call_args.args[0]
    assert host.open.call_args.kwargs == {"SLURM_OVERLAP": "1"}


def test_an_old_ssh_is_named():
    said = "command-line: line 0: Bad configuration option: remotecommand"
    assert "OpenSSH 7.6" in Ssh().explain(Site("a"), 255, said)[1]


def test_a_trial_s_rows_are_dropped_without_rewriting_earlier_trials(tmp_path):
    def rows(trial, *learners):
        return [Metric(k, None, trial, own, None, "m", 1.0) for k in (1, 2) for own in learners]

    folder, expected = RunFolder(tmp_path), RunFolder(tmp_path / "expected")
    expected.path.mkdir()
    folder.add_metrics(rows(0, "alone") + rows(1, "nodes", "alone"))
    inode, seen = folder.metrics.stat().st_ino, read_excerpt(folder, Read("metrics.csv"))
    place = Read("metrics.csv", len(seen.data), seen.edition)
    folder.append(folder.metrics, "3,0.")
    assert read_excerpt(folder, place).offset == place.offset
    folder.drop_last_metrics(1, lambda _, learner: learner == "alone")
    folder.add_metrics(rows(1, "centralized", "theory"))
    expected.add_metrics(rows(0, "alone") + rows(1, "nodes") + rows(1, "centralized", "theory"))
    assert folder.metrics.read_text() == expected.metrics.read_text()
    assert folder.metrics.stat().st_ino == inode
    assert read_excerpt(folder, place).offset == 0  # so a watcher starts again


def test_many_trials_never_replace_the_metrics(tmp_path, monkeypatch):
    monkeypatch.delattr(RunFolder, "drop_metrics")
    run_here(tmp_path, engine="sim", trials=3, rounds=5, graph__nodes=2, data__dim=2)
    keys = [line.rpartition(",")[0] for line in (tmp_path / "metrics.csv").read_text().split()]
    assert len(set(keys)) == len(keys)
    assert {key.split(",")[2] for key in keys[1:]} == {"0", "1", "2"}
