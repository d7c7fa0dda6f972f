import functools
import os
import signal
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored

ROOT = Path(__file__).parent.parent
BLAMED = set()  # threads for which a test has already failed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    """Fails the test that leaves one of our threads behind, once its fixtures have ended."""
    result = yield
    left = [thread for thread in threading.enumerate() if thread.name.startswith("teracp") and thread not in BLAMED]
    BLAMED.update(left)
    assert not left
    return result


@functools.cache
def real_gpus():
    try:
        return pytest.importorskip("cupy", reason="CuPy has no build for this system").cuda.runtime.getDeviceCount()
    except RuntimeError:
        return 0


@pytest.fixture
def stand_in(monkeypatch):
    """Two strict, simulated GPUs in CuPy's place. The second is current, so a thread that forgets to choose fails."""
    if real_gpus():
        pytest.skip("there is a real GPU")
    import stand_in

    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(stand_in, "machine", stand_in.Machine())
    monkeypatch.setattr("teracp.machine.arrays.CARD_BYTES", 1 << 20)  # so that small tensors have pieces too
    with stand_in.Device(1):
        yield stand_in


@pytest.fixture
def cupy(request):
    """The real one if there is a GPU, and else the stand-in."""
    if not real_gpus():
        request.getfixturevalue("stand_in")
    return sys.modules["cupy"]


@pytest.fixture
def device(request, monkeypatch):
    """Makes the device, which ``pytest_generate_tests`` varies, the default of ``teracp.cp``."""
    import teracp

    if request.param == "cuda":
        request.getfixturevalue("cupy")
        monkeypatch.setattr(teracp, "cp", functools.partial(teracp.cp, device="cuda"))
    return request.param


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        devices = ["cpu"] if metafunc.definition.get_closest_marker("cpu_only") else ["cpu", "cuda"]
        metafunc.parametrize("device", devices, indirect=True)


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
