from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops._arguments import REDUCTIONS, choice
from driveops._eager import is_plain_call
from driveops._gradients import (
    Gradients,
    check_tensors,
    export_to_grad,
    no_gradients,
    refuse_double_backward,
    required,
)
from driveops._operator import define_operator

_MODES = (*REDUCTIONS, "sum", "min")
_SELECTING = "max", "min"


def segment_reduce(features: Tensor, offsets: Tensor, *, mode: str = "max") -> Tensor:
    """Reduces consecutive rows, as in the pooling of Point Transformer V3.

    Segment `s` is `features[offsets[s] : offsets[s + 1]]`. One without rows gives 0, and rows outside all
    segments are dropped. A maximum or minimum is NaN if one of its values is, and its gradient goes to the
    first row that has it. For rows in any order, use `voxel_reduce`.

    It uses no atomics, so results always repeat. A long segment is shared between threads.

    Args:
        features: `[N, C]`, floating point.
        offsets: `[S + 1]`, int32 or int64, sorted, from 0 to `N`. Others raise on the CPU. On CUDA they make
            the whole result and its gradient NaN.
        mode: `"max"`, `"mean"`, `"sum"` or `"min"`.

    Returns:
        `[S, C]`, with the dtype of `features`. Differentiable once.

    Example:
        >>> features = torch.tensor([[1.0], [2], [-5], [7]])
        >>> segment_reduce(features, torch.tensor([0, 2, 2, 3]), mode="mean").tolist()
        [[1.5], [0.0], [-5.0]]
    """
    number = choice("segment_reduce", "mode", mode, _MODES)
    reduced: Tensor = _op(features, offsets, number, _may_need_gradient(features))[0]
    return reduced


@export_to_grad
def segment_reduce_with_argmax(
    features: Tensor, offsets: Tensor, *, mode: str = "max"
) -> tuple[Tensor, Tensor]:
    """`segment_reduce` with `mode="max"` or `"min"`, and the argmax that `segment_reduce_backward` needs.

    Returns:
        reduced: `[S, C]`.
        argmax: int32, of the same shape: the first row that has each maximum or minimum, or -1 for an empty
            segment.

    Example:
        >>> segment_reduce_with_argmax(torch.tensor([[1.0], [2], [-5]]), torch.tensor([0, 3, 3]))[1].tolist()
        [[1], [-1]]
    """
    choice("segment_reduce_with_argmax", "mode", mode, _SELECTING)
    reduced, argmax = _op(features, offsets, _MODES.index(mode), True)
    return reduced, argmax


@export_to_grad
def segment_reduce_backward(
    grad_output: Tensor,
    features_size: Sequence[int],
    offsets: Tensor,
    *,
    mode: str = "max",
    argmax: Tensor | None = None,
) -> Tensor:
    """The gradient of `segment_reduce`.

    Args:
        grad_output: `[S, C]`.
        features_size: `(N, C)`, the shape of `features` and of its gradient.
        argmax: for `mode="max"` or `"min"`, from `segment_reduce_with_argmax`.
    """
    name = "segment_reduce_backward"
    number = choice(name, "mode", mode, _MODES)
    check_tensors(name, grad_output=grad_output)
    if mode in _SELECTING:
        argmax = required(name, "argmax", argmax).contiguous()
    else:
        argmax = grad_output.new_empty(0, dtype=torch.int32)
    grad_features: Tensor = _backward_op(grad_output, offsets, argmax, features_size, number)
    return grad_features


def _may_need_gradient(features: Tensor) -> bool:
    """If not, the argmax is spared. vmap hides `requires_grad`, and a graph may be trained later."""
    if not isinstance(features, Tensor) or not is_plain_call((features,)):
        return True
    return features.requires_grad and torch.is_grad_enabled()


def _fake(features: Tensor, offsets: Tensor, mode: int, needs_argmax: bool) -> tuple[Tensor, Tensor]:
    sizes = offsets.shape[0] - 1, features.shape[1]
    argmax_sizes = sizes if needs_argmax and _MODES[mode] in _SELECTING else (0,)
    return features.new_empty(sizes), features.new_empty(argmax_sizes, dtype=torch.int32)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.set_materialize_grads(False)
    features, offsets, ctx.mode, _ = inputs
    ctx.save_for_backward(offsets, output[1])
    ctx.features_size = features.shape


def _backward(ctx: Any, grad_output: Tensor | None, unused: None) -> Gradients:
    if grad_output is None:
        return no_gradients(ctx)
    return _backward_op(grad_output, *ctx.saved_tensors, ctx.features_size, ctx.mode), None, None, None


def _fake_backward(
    grad_output: Tensor, offsets: Tensor, argmax: Tensor, features_size: list[int], mode: int
) -> Tensor:
    return grad_output.new_empty(features_size)


_op = define_operator(
    "segment_reduce(Tensor features, Tensor offsets, int mode, bool needs_argmax) -> (Tensor, Tensor)",
    _fake,
    _setup_context,
    _backward,
)
_backward_op = define_operator(
    "_segment_reduce_backward(Tensor grad_output, Tensor offsets, Tensor argmax, SymInt[] features_size, "
    "int mode) -> Tensor",
    _fake_backward,
    backward=refuse_double_backward,
)
