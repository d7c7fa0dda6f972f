import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """Public data sets that are too large, or not ours, to ship."""
    folder = Path(os.environ.get("TERACP_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are not here: set TERACP_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def flights_file():
    return ROOT / "examples" / "flights.csv"


@pytest.fixture(scope="session")
def flights(flights_file):
    import teracp

    return teracp.load(flights_file, modes=["carrier", "dest", "hour", "month"], value="flights")
