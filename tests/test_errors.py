"""The Python type of an error follows its kind in the core, and not the words of its message."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import driveops
from driveops._errors import _converts
from driveops._native import ErrorKind, take_last_error

FEATS, COORDS = torch.ones(1, 6), torch.zeros(1, 4, dtype=torch.int64)
GOOD, NEGATIVE, HUGE = (1, 1, 1, 1), (1, 1, -1, 1), (2**15, 1, 2**15, 2**15)


class Failing(TorchDispatchMode):
    def __init__(self, message):
        super().__init__()
        self.message = message

    def __torch_dispatch__(self, *_, **__):
        raise RuntimeError(self.message)


def fail_in_the_core(grid_size):
    """As a graph does, which calls the operator without our Python function."""
    with pytest.raises((RuntimeError, ValueError)) as caught:
        torch.ops.driveops.bev_pool(FEATS, COORDS, grid_size, False)
    return str(caught.value)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("grid_size", "kind", "python_type"),
    [
        (NEGATIVE, ErrorKind.INVALID_ARGUMENT, ValueError),
        (HUGE, ErrorKind.OUT_OF_MEMORY, torch.OutOfMemoryError),
    ],
)
def test_the_core_gives_each_errors_kind_once(grid_size, kind, python_type):
    raised = fail_in_the_core(grid_size)
    taken, message = take_last_error()
    assert (taken, message) == (kind, raised.splitlines()[0])
    assert take_last_error()[0] is None
    with pytest.raises(python_type, match=r"^bev_pool: "):
        driveops.bev_pool(FEATS, COORDS, grid_size)


@pytest.mark.parametrize("message", ["bev_pool: feats must be other", "bev_pool: out of memory"])
@pytest.mark.parametrize("earlier", [None, NEGATIVE])
def test_an_error_from_elsewhere_keeps_its_type(message, earlier):
    if earlier:
        fail_in_the_core(earlier)
    with pytest.raises(RuntimeError, match=message) as caught, Failing(message):
        driveops.bev_pool(FEATS, COORDS, GOOD)
    assert caught.type is RuntimeError


def test_each_thread_has_its_own_last_error():
    fail_in_the_core(NEGATIVE)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(take_last_error).result()[0] is None
    assert take_last_error()[0] is ErrorKind.INVALID_ARGUMENT


SCALARS = [1, True, 1.5, 2.0, 2**70, 10**400, 1j, "7", b"7", object(), np.int64(2), np.float32(1.5), np.True_]
TENSORS = [torch.tensor(2), torch.tensor(1.5), torch.tensor([2]), torch.tensor([2, 3]), torch.ones(2)]
ARRAYS = [np.array(2), np.array([2, 3]), np.array([1.5, 2])]
VALUES = [*SCALARS, *TENSORS, *ARRAYS, torch.tensor(2, device="meta")]
VALUES += [*([value] for value in VALUES), [None], (), "", (1, 2), range(2), {1: 2}, {1}, [[1]]]


def test_every_argument_that_torch_refuses_is_known_to_be_wrong():
    types = "Tensor", "Tensor?", "int", "SymInt", "float", "bool", "SymInt[]", "float[]"
    with torch.library._scoped_library("driveops_test", "DEF") as library:
        for index, schema_type in enumerate(types):
            library.define(f"take{index}({schema_type} value) -> ()")
            library.impl(f"take{index}", lambda value: None, "CompositeImplicitAutograd")
        refused = []
        for (index, schema_type), value in itertools.product(enumerate(types), VALUES):
            refused.append((value, schema_type))
            with contextlib.suppress(RuntimeError):
                getattr(torch.ops.driveops_test, f"take{index}").default(value)
                refused.pop()
    assert 100 < len(refused) < len(types) * len(VALUES) - 50
    assert [pair for pair in refused if _converts(*pair)] == []
