"""Runs inside a real Slurm job."""

from pathlib import Path

import numpy as np
import pytest
from running import estimates, events, run_here, settings, until

from peergrad.deploy.slurm import cpu_counts

SBATCH = Path(__file__).parents[2] / "examples" / "slurm.sbatch"
KEYS = {"rounds": 300, "data__dim": 20, "graph__nodes": 6}


def test_the_example_job_gives_the_estimates_of_one_machine(bare_cluster, tmp_path):
    cluster, out = bare_cluster, bare_cluster.folder / "runs" / "slurm-1"
    cluster.start_slurm()
    options = {"env": cluster.environment, "cwd": cluster.folder}
    with cluster.hosts.capturing(tmp_path / "capture"):
        cluster.home.run("sbatch", SBATCH, *settings(**KEYS), **options)
        until(lambda: not cluster.home.run("squeue", "--noheader", **options))
    assert events(out, "ended", status="finished"), (cluster.folder / "slurm-1.out").read_text()
    run_here(tmp_path / "here", engine="batch", **KEYS)
    np.testing.assert_allclose(estimates(out), estimates(tmp_path / "here"), rtol=0, atol=1e-10)
    started = events(out, "started", role="agent")
    assert {event["node"]: event["host"] for event in started} == dict(enumerate("aabbcc"))
    # srun itself encrypts nothing, and the final estimates come back through it.
    packets = (tmp_path / "capture").read_bytes()
    assert b"peergrad-supervisor" in packets
    assert not any(number.tobytes() in packets for number in estimates(out).flat)
    until(lambda: not cluster.leftovers(), timeout_s=10)


@pytest.mark.parametrize(("text", "cpus"), [("4(x2),8", [4, 4, 8]), ("72", [72]), ("", [])])
def test_cpu_counts_are_read_as_slurm_writes_them(text, cpus):
    assert cpu_counts(text) == cpus
