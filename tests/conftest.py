import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before NumPy loads, as the command does: idle BLAS threads spin on the other tests' cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_files():
    """The folder that holds the public `data/` and `graphs/` files."""
    folder = os.environ.get("PEERGRAD_TEST_DATA")
    if not folder or not (Path(folder) / "data").is_dir():
        pytest.skip("set PEERGRAD_TEST_DATA to the folder of public data and graph files")
    return Path(folder).resolve()
