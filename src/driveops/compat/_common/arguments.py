"""Turns the looser arguments that other libraries accept into those of the native operators."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

# Models often keep sizes in buffers, and pass them as 0-dim tensors of any dtype.
Number = int | float | Tensor


def integer(value: Number) -> int:
    """Truncates as `int` does, but leaves a size symbolic while it is traced."""
    if type(value) is int:
        return value
    if isinstance(value, Tensor):
        return cast(int, value.long().item())
    return value if isinstance(value, (int, torch.SymInt)) else int(value)


def real(value: Number) -> float:
    """As `float`, but leaves a traced value symbolic, so that an export does not fix it unnoticed."""
    if type(value) is float:
        return value
    return cast(float, torch.sym_float(value.item() if isinstance(value, Tensor) else value))


def integers(*values: Number) -> list[int]:
    return [integer(value) for value in values]


def reals(values: Sequence[float] | Tensor) -> Sequence[float]:
    """Python numbers from a sequence, an array or a tensor."""
    return values.tolist() if hasattr(values, "tolist") else values


def sizes(value: Any) -> int | list[int]:
    """One size for all axes, or one for each."""
    if type(value) is int:
        return value
    is_several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    return integers(*value) if is_several else integer(value)


def require_choice(operator: str, argument: str, value: str, names: tuple[str, ...]) -> None:
    if value not in names:
        raise ValueError(f"{operator}: {argument} must be one of {names}, got {value!r}")


def reduction_name(operator: str, argument: str, number: Number) -> str:
    """The native name for mmcv's number of a reduction."""
    value = integer(number)
    if value not in (0, 1):
        raise ValueError(f"{operator}: {argument} must be 0 or 1, got {number}")
    return "max" if value == 0 else "mean"


def indices(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.int32, torch.int64) else tensor.long()


def require_shape(operator: str, argument: str, tensor: Tensor, *shape: int) -> None:
    """For a tensor or a size that no native operator sees, and that would otherwise broadcast unnoticed."""
    if tensor.shape != shape:
        raise ValueError(f"{operator}: {argument} must be {list(shape)}, got {list(tensor.shape)}")


def require_columns(operator: str, argument: str, tensor: Tensor, count: int) -> None:
    """For boxes whose columns are picked apart before a native operator sees them."""
    if tensor.shape[-1:] != (count,):
        raise ValueError(f"{operator}: {argument} must be [..., {count}], got {list(tensor.shape)}")
    if not tensor.is_floating_point():
        raise ValueError(f"{operator}: {argument} must be floating point, got {tensor.dtype}")


def require_axes(operator: str, **arguments: tuple[Tensor, str]) -> None:
    """For tensors that are rearranged, or that a native operator would also take at another rank.

    Each comes with its axes, such as `"B, N, 3"`. A letter stands for one size throughout.
    """
    known: dict[str, int] = {}
    for argument, (tensor, layout) in arguments.items():
        axes = layout.split(", ")
        fixed = [int(axis) if axis.isdigit() else known.get(axis) for axis in axes]
        if tensor.ndim != len(axes) or any(
            size is not None and size != actual for size, actual in zip(fixed, tensor.shape, strict=True)
        ):
            expected = ", ".join(f"{axis}={known[axis]}" if axis in known else axis for axis in axes)
            raise ValueError(f"{operator}: {argument} must be [{expected}], got {list(tensor.shape)}")
        known.update({axis: tensor.shape[dim] for dim, axis in enumerate(axes) if not axis.isdigit()})


def widened(operator: str, argument: str, tensor: Tensor) -> Tensor:
    """For arithmetic written in torch, which is done in at least float32."""
    if not tensor.is_floating_point():
        raise ValueError(f"{operator}: {argument} must be floating point, got {tensor.dtype}")
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def require_groups(
    operator: str, x: Tensor, offset: Tensor, weight: Tensor, groups: Number, deformable_groups: Number
) -> None:
    """For a deformable convolution, after the native one has checked the shapes and read both from them."""
    for name, given, channels_each, channels in (
        ("groups", groups, weight.shape[1], x.shape[1]),
        ("deformable_groups", deformable_groups, 2 * weight.shape[2] * weight.shape[3], offset.shape[1]),
    ):
        if integer(given) * channels_each != channels:
            raise ValueError(f"{operator}: {name} must be what the shapes imply, got {given}")
