import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Clients with no keys would ask a metadata server.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED


def pytest_make_parametrize_id(val, argname):
    # Gzip and zip hold the time, and parallel workers must agree on the names of the tests.
    return argname if isinstance(val, bytes) else None
