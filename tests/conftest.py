import contextlib
import hashlib
import os
import re
from unittest import mock

import backends
import pytest
import torch

from driveops import _tensor_versions
from driveops._native import select_isa, supported_isas
from driveops.cli.devices import deterministic_mode
from driveops.cli.precision import matmul_precision
from driveops.memory import empty_cache
from driveops_testing import opinfo

# For each choice of --kernels, the markers of the tests that it runs besides the unmarked.
_MARKERS = {
    "cpu": {"cpu", "host_memory"},
    "emulated": {"cuda", "emulator", "host_memory"},
    "cuda": {"cuda", "gpu"},
    "rehearsal": {"cuda", "gpu", "hollow"},
}


def pytest_addoption(parser):
    parser.addoption("--kernels", choices=_MARKERS, default="cpu", help="see tests/backends.py")
    parser.addoption("--thread-order", choices=("rising", "falling", "shuffled"), default="shuffled")
    parser.addoption("--share", type=int, default=1, metavar="N", help="run one test in N")
    parser.addoption("--turn", type=int, default=0, help="which tests --share and --thin keep")
    parser.addoption("--part", choices=("quick", "slow"), help="what `make test` runs, or all the rest")
    parser.addoption("--thin", action="store_true", help="sample the slower cases")
    parser.addoption("--fastest-isa", action="store_true", help="leave out the other instruction sets")
    parser.addoption("--seeds", type=int, default=4, help="draws for each operator in test_properties.py")


def _repeats_the_fast_variant(item):
    parameters = getattr(item, "callspec", None) and item.callspec.params
    if not parameters or parameters.get("variant") != "ordered":
        return False
    return not parameters["op"].atomics if "op" in parameters else item.path.parent.name == "boxes"


def _sits_out(item, num_turns):
    """A test runs in one of so many turns. A case's variants stay together, and share their reference."""
    digest = hashlib.sha1(re.sub("fast|ordered", "", item.nodeid).encode()).digest()
    return (digest[0] - item.config.getoption("turn")) % num_turns != 0


def _is_on_a_slower_isa(item):
    return hasattr(item, "callspec") and item.callspec.params.get("variant") in supported_isas()[:-1]


def _part_of(item):
    return "slow" if item.get_closest_marker("slow") or _is_on_a_slower_isa(item) else "quick"


def _is_thinned_out(item):
    if item.get_closest_marker("redundant"):
        return True
    is_sampled = item.path.name == "test_transforms.py" or item.get_closest_marker("exports")
    return (is_sampled or _is_on_a_slower_isa(item)) and _sits_out(item, 12)


def pytest_collection_modifyitems(config, items):
    others = set.union(*_MARKERS.values()) - _MARKERS[config.getoption("kernels")]
    unfit = {item for item in items if any(marker.name in others for marker in item.iter_markers())}
    unfit |= set(filter(_repeats_the_fast_variant, items))
    unfit |= {item for item in items if _sits_out(item, config.getoption("share"))}
    if config.getoption("part"):
        unfit |= {item for item in items if _part_of(item) != config.getoption("part")}
    if config.getoption("thin"):
        unfit |= set(filter(_is_thinned_out, items))
    config.hook.pytest_deselected(items=list(unfit))
    items[:] = [item for item in items if item not in unfit]


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", range(metafunc.config.getoption("seeds")))
    if "variant" in metafunc.fixturenames:
        on_cpu = metafunc.config.getoption("kernels") == "cpu"
        isas = supported_isas()[-1:] if metafunc.config.getoption("fastest_isa") else supported_isas()
        metafunc.parametrize("variant", isas if on_cpu else ["fast", "ordered"], indirect=True)


@pytest.fixture(scope="session", autouse=True)
def device(pytestconfig):
    with contextlib.ExitStack() as stack:
        stack.enter_context(matmul_precision("ieee"))
        if torch.backends.mps.is_available():  # every Mac has this GPU, which commands and compat would heed
            stack.enter_context(mock.patch.object(torch.accelerator, "is_available", return_value=False))
        if pytestconfig.getoption("kernels") in (
            "emulated",
            "rehearsal",
        ):  # so sparse layers work as on a GPU
            stack.enter_context(mock.patch.object(_tensor_versions, "on_gpu", torch.is_tensor))
        yield backends.set_up(
            pytestconfig.getoption("kernels"), pytestconfig.getoption("thread_order"), stack
        )


@pytest.fixture(autouse=True)
def _arguments(request, device, monkeypatch):
    torch.manual_seed(0)
    if request.node.get_closest_marker("on_device"):
        monkeypatch.setattr(opinfo, "DEVICE", device)


@pytest.fixture(autouse=True)
def _environment():
    """`driveops.compat.install()` changes it, for child processes."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def deterministic():
    """For a test that compares two calls bit for bit. The CPU kernels have no other mode."""
    with deterministic_mode(True, fill_new_tensors=False):
        yield


@pytest.fixture
def two_threads():
    """Each thread has scratch of its own."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _empty_cache():
    """So that no test finds another's results in new memory."""
    empty_cache()


@pytest.fixture
def variant(request):
    """Runs a test on each instruction set of this processor, or on CUDA with atomics and without."""
    before = select_isa()
    if request.param == "ordered":
        request.getfixturevalue("deterministic")
    elif request.param != "fast":
        assert select_isa(request.param) == request.param
    yield
    select_isa(before)
