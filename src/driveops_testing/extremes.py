"""Extreme inputs: small for tests/suite/test_extremes.py, and large for tools/bench_extremes.py."""

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.opinfo import Extremes, OpInfo


def extremes_of(op: OpInfo, n: int) -> Extremes:
    """With about n * n items. `n` is even, and 6 or more."""
    torch.manual_seed(0)
    if op.extremes_func:
        return op.extremes_func(n)
    drawn = op.arguments(**{next(iter(op.sizes)): n * n})
    # Integer tensors stay as drawn, since an arbitrary index may be an error.
    names = [name for name in op.coordinates or [next(iter(drawn))] if drawn[name].is_floating_point()]
    changes = equal_and_outlier(drawn, *names)
    usual = op.adapt(**drawn)
    return Extremes(
        usual,
        {name: op.adapt(**drawn | change) for name, change in changes.items()},
        tuple(name for name in op.variables if name in usual),
    )


def all_equal(rows: Tensor) -> Tensor:
    """Each row along the last axis becomes the first."""
    return rows[(0,) * (rows.ndim - 1)].expand_as(rows).clone()


def with_outlier(rows: Tensor, columns: slice = slice(None), value: float = 1e6) -> Tensor:
    rows = rows.clone(memory_format=torch.contiguous_format)
    rows.view(-1, rows.shape[-1])[0, columns] = value
    return rows


def equal_and_outlier(usual: Arguments, *names: str, columns: slice = slice(None)) -> dict[str, Arguments]:
    """The two extremes of arguments whose rows are positions."""
    return {
        "all equal": {name: all_equal(usual[name]) for name in names},
        "one outlier": {name: with_outlier(usual[name], columns) for name in names},
    }
