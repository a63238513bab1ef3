"""Memory stays flat from call to call: forward, backward, and when a call raises."""

import ctypes
import functools
import gc
import sys

import pytest
import torch
from harness import upstream_like
from ops import every_operator
from systems import linux_only

from driveops_testing.arguments import with_gradients

pytestmark = [pytest.mark.cpu, linux_only("glibc counts the bytes")]


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


@functools.cache  # or each measurement would make and free a class of its own
def _mallinfo2():
    function = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    function.restype = _MallocInfo
    return function


def _held_bytes():
    """Unlike the resident size, this counts each byte. A small Python object has at least 16."""
    # Python keeps the names of up to 4096 attributes that were looked up, even if they are equal.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    info = _mallinfo2()()
    return info.uordblks + info.hblkhd + 16 * sys.getallocatedblocks()


def _growth(step, steps):
    before = _held_bytes()
    for _ in range(steps):
        step()
    return _held_bytes() - before


def _leaks(step):
    """Caches fill and tables double now and then, but a leak takes at least 16 bytes in every call."""
    return all(_growth(step, 400) > 12 * 400 for _ in range(50))


def _passes(op):
    sizes = {axis: min(size, 4) for axis, size in op.sizes.items()}
    arguments = with_gradients(op.arguments(**sizes) | op.options[-1], op.variables)
    leaves = [arguments[name] for name in op.variables]
    upstream = upstream_like(op(**arguments))

    def step():
        output = op(**arguments)
        if leaves:
            torch.autograd.grad(output, leaves, upstream)

    return step


def _refusal(op):
    """The core makes this check, so the exception passes through the binding."""
    arguments = op.arguments()
    name, main = next(iter(arguments.items()))
    arguments = with_gradients(arguments | {name: main[None, None]}, op.variables)

    def step():
        try:
            op(**arguments)
        except ValueError:
            return
        pytest.fail("no error")

    return step


@pytest.fixture(autouse=True)
def _quick_collections():
    """Keeps the collector from walking through all of torch for each measurement."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_the_measure_sees_a_leak_of_one_byte():
    malloc = ctypes.CDLL(None).malloc
    _growth(lambda: malloc(1), 100)  # uses up the freed blocks that glibc counts as held
    assert _leaks(lambda: malloc(1))


@every_operator
def test_no_call_leaks(op):
    assert not _leaks(_passes(op))
    assert not _leaks(_refusal(op))


@every_operator
@pytest.mark.large
def test_memory_is_flat_over_100000_calls(op):
    passes, refusal = _passes(op), _refusal(op)

    def ten_calls():
        refusal()
        for _ in range(9):
            passes()

    _growth(ten_calls, 100)
    assert _growth(ten_calls, 10_000) < 100_000
