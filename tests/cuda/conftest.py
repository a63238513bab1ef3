import backends
import pytest


@pytest.fixture
def shuffled_threads(pytestconfig):
    """Makes the emulator as unrepeatable as a GPU."""
    emulated = pytestconfig.getoption("kernels") != "cuda"
    if emulated:
        backends.emulate("shuffled")
    yield
    if emulated:
        backends.emulate(pytestconfig.getoption("thread_order"))
