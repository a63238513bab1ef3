"""Operators as C++ calls them with a Planner and a BufferContext. See cpp/bindings/torch/plan_trial.h."""

import contextlib
import ctypes
from typing import NamedTuple

import torch
from harness import assert_identical
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from driveops._native import _library
from driveops_testing.arguments import as_tuple
from driveops_testing.opinfo import DEVICES_WITH_CUDA_KERNELS

_library.driveops_start_plan_trial.argtypes = [ctypes.c_void_p, ctypes.c_int64]
_library.driveops_end_plan_trial.restype = ctypes.c_int64


class Trial(NamedTuple):
    results: tuple  # of a plan, they have only shapes and dtypes
    scratch_bytes: int


class Call(NamedTuple):
    kernel: object
    arguments: tuple
    results: tuple

    def named(self):
        return dict(zip([each.name for each in self.kernel._schema.arguments], self.arguments, strict=False))

    def plan(self):
        """A kernel that reads a tensor ends the process."""
        return self._trial(None, 2**61)

    def run_in(self, scratch_bytes):
        """Asserts the usual results, from scratch that holds garbage, and no write past it."""
        memory = torch.full((scratch_bytes + 256,), 0xAB, dtype=torch.uint8)
        trial = self._trial(memory.data_ptr(), scratch_bytes)
        if self.named().get("deterministic") is False and "cpu" in DEVICES_WITH_CUDA_KERNELS:  # atomics
            torch.testing.assert_close(trial.results, self.results, rtol=0.02, atol=1e-3, equal_nan=True)
        else:
            assert_identical(trial.results, self.results)
        assert (memory[scratch_bytes:] == 0xAB).all()
        return trial

    def _trial(self, address, scratch_bytes):
        _library.driveops_start_plan_trial(address, scratch_bytes)
        try:
            results = as_tuple(self.kernel(*self.arguments))
        finally:
            peak = _library.driveops_end_plan_trial()
        return Trial(results, peak)


def calls_of(function, **arguments):
    """Those of compiled operators."""
    with _Recorder(runs=True) as recorder:
        function(**arguments)
    assert recorder.calls
    return recorder.calls


def first_call_of(function, **arguments):
    """It has not run, so it serves only to plan."""
    with _Recorder(runs=False) as recorder, contextlib.suppress(_FirstCallError):
        function(**arguments)
    return recorder.calls[0]


def extrapolated(call, following, steps):
    """With the sizes that are `steps` times as far from those of `call` as are those of `following`."""

    def stretch(first, second):
        if not torch.is_tensor(first):
            return first + steps * (second - first) if type(first) is int else first
        memory = torch._C._construct_storage_from_data_pointer(64, first.device, 2**60)  # which is not there
        return first.new_empty(0).set_(memory, 0, list(map(stretch, first.shape, second.shape)))

    return Call(call.kernel, tree_map(stretch, call.arguments, following.arguments), ())


class _FirstCallError(Exception):
    pass


class _Recorder(TorchDispatchMode):
    def __init__(self, runs):
        super().__init__()
        self.runs, self.calls = runs, []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel.namespace == "driveops" and not self.runs:
            self.calls.append(Call(kernel, args, ()))
            raise _FirstCallError
        results = kernel(*args, **kwargs or {})
        if kernel.namespace == "driveops":
            self.calls.append(Call(kernel, args, tuple(each.clone() for each in as_tuple(results))))
        return results
