import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hosts.cluster import WORKERS, Cluster
from namespaces import lab


@pytest.fixture
def bare_cluster():
    # Not tmp_path, which can be too long for the path of a Unix socket.
    with (
        tempfile.TemporaryDirectory(prefix="peergrad-hosts-") as folder,
        lab("home", *WORKERS) as hosts,
        closing(Cluster(hosts, Path(folder))) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(bare_cluster):
    bare_cluster.start_sshd()
    return bare_cluster
