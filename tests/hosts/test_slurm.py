"""Runs inside a real Slurm job."""

from pathlib import Path

import numpy as np
import pytest
from running import estimates, events, run_here, settings, summary, until

from peergrad.deploy.slurm import cpu_counts

SBATCH = Path(__file__).parents[2] / "examples" / "slurm.sbatch"
KEYS = {"rounds": 300, "pace": 100, "data__dim": 20, "graph__nodes": 6}


def test_the_example_job_stopped_and_resumed_gives_one_machines_estimates(bare_cluster, tmp_path):
    cluster, out = bare_cluster, bare_cluster.out
    cluster.start_slurm()

    def slurm(*command):
        return cluster.home.run(*command, env=cluster.environment, cwd=cluster.folder).strip()

    def is_over():
        return not slurm("squeue", "--noheader")

    job = slurm("sbatch", "--parsable", SBATCH, "--out", out, *settings(checkpoint=20, **KEYS))
    until(lambda: events(out, "checkpoint") or is_over())
    assert events(out, "checkpoint"), (cluster.folder / f"slurm-{job}.out").read_text()
    slurm("scancel", "--batch", "--signal=INT", job)  # as before its time limit
    until(is_over)
    assert summary(out)["status"] == "interrupted"

    with cluster.hosts.capturing(tmp_path / "capture"):
        slurm("sbatch", SBATCH, "--resume", out)
        until(is_over)
    assert summary(out)["status"] == "finished"
    run_here(tmp_path / "here", engine="batch", **KEYS)
    np.testing.assert_allclose(estimates(out), estimates(tmp_path / "here"), rtol=0, atol=1e-10)
    started = events(out, "started", role="agent")
    assert {event["node"]: event["host"] for event in started} == dict(enumerate("aabbcc"))
    # srun itself encrypts nothing, and the final estimates come back through it.
    packets = (tmp_path / "capture").read_bytes()
    assert b"peergrad-supervisor" in packets
    assert not any(number.tobytes() in packets for number in estimates(out).flat)
    until(lambda: not cluster.leftovers())


@pytest.mark.parametrize(("text", "cpus"), [("4(x2),8", [4, 4, 8]), ("72", [72]), ("", [])])
def test_cpu_counts_are_read_as_slurm_writes_them(text, cpus):
    assert cpu_counts(text) == cpus
