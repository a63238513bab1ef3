"""Operators as C++ calls them with a Planner and a BufferContext. See cpp/bindings/torch/plan_trial.h."""

import ctypes
from typing import NamedTuple

import torch
from harness import assert_identical
from torch.utils._python_dispatch import TorchDispatchMode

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
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
            results = kernel(*args, **kwargs or {})
            if kernel.namespace == "driveops":
                calls.append(Call(kernel, args, tuple(each.clone() for each in as_tuple(results))))
            return results

    with Recorder():
        function(**arguments)
    assert calls
    return calls
