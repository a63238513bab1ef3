"""Checks of a tensor's values that a compiled or exported graph makes when it runs.

Inductor may put torch's `assert_async` into a parallel region, where a failure ends the process. It cannot
look into an operator, and so calls this one between its loops.
"""

import torch
from torch import Tensor

from driveops._operator import define_operator
from driveops._torch_internals import check, is_exporting


def require_in_graph(condition: Tensor, message: str) -> Tensor:
    """Raises `ValueError` unless the 0-dim `condition` is true. It synchronizes with a GPU.

    Returns:
        A copy of `condition`. A result must depend on it, or the compiler drops the check.
    """
    holds: Tensor = _op(condition, message)
    return holds


def assume_rows_in_onnx(tensor: Tensor) -> None:
    """A batch norm asks whether it has any, which stops an export if their number follows the data.

    ONNX's own takes none, and its graphs keep no check of sizes. Other graphs would raise without rows.
    """
    if is_exporting() and torch.onnx.is_in_onnx_export() and isinstance(tensor.shape[0], torch.SymInt):
        check(tensor.shape[0] > 0)


def _require(condition: Tensor, message: str) -> Tensor:
    if not condition:
        raise ValueError(message)
    return condition.clone()


def _fake(condition: Tensor, message: str) -> Tensor:
    return torch.empty_like(condition)


_op = define_operator("_require(Tensor condition, str message) -> Tensor", _fake)
torch.library.impl("driveops::_require", "default", _require)
