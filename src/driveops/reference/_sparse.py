import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops._arguments import repeated
from driveops.reference._common.zeros import linked

_Size = int | Sequence[int]


def submanifold_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: _Size,
    dilation: _Size = 1,
    *,
    padded: bool = False,
) -> Tensor:
    taps = _taps(coords, kernel_size)
    offsets = (taps - (taps[-1] + 1) // 2) * _per_column(coords, dilation, 0)
    rules = _rows_at(coords, (batch_size, *spatial_shape), coords + offsets)
    return rules.where(coords[:, 0] >= 0, -1) if padded else rules


def strided_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: _Size,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    *,
    padded: bool = False,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor]:
    strides, paddings = _per_column(coords, stride, 1), _per_column(coords, padding, 0)
    offsets = _taps(coords, kernel_size) * _per_column(coords, dilation, 0) - paddings
    shape = batch_size, *spatial_shape
    sizes = torch.tensor(shape, device=coords.device)
    starts = coords - offsets  # [K, N, 1 + D]: where a window would start that has the site under the tap
    is_window = (starts % strides == 0) & (starts >= 0) & (starts + offsets[-1] < sizes + paddings)
    outputs = (starts // strides)[is_window.all(dim=-1)]
    cells, places = _cells(outputs, (sizes + 2 * paddings).tolist()).unique(return_inverse=True)
    outputs = outputs.new_empty(len(cells), len(shape)).index_put_((places,), outputs)
    rules = _rows_at(coords, shape, outputs * strides + offsets)  # padding is in no window
    return _padded("strided_rules", outputs, rules, capacity)


def transposed_rules(
    coords: Tensor,
    spatial_shape: Sequence[int],
    batch_size: int,
    kernel_size: _Size,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    *,
    output_padding: _Size = 0,
    padded: bool = False,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor]:
    strides, paddings = _per_column(coords, stride, 1), _per_column(coords, padding, 0)
    offsets = _taps(coords, kernel_size) * _per_column(coords, dilation, 0) - paddings
    last_site = torch.tensor((batch_size, *spatial_shape), device=coords.device) - 1
    sizes = last_site * strides + offsets[-1, 0] + 1 - paddings + _per_column(coords, output_padding, 0)
    reached = coords * strides + offsets  # [K, N, 1 + D]. Padding stays outside the batch
    taps, rows = ((reached >= 0) & (reached < sizes)).all(dim=-1).nonzero(as_tuple=True)
    cells, places = _cells(reached[taps, rows], sizes.tolist()).unique(return_inverse=True)
    outputs = reached.new_empty(len(cells), len(sizes)).index_put_((places,), reached[taps, rows])
    rules = rows.new_full((len(offsets), len(cells)), -1).index_put_((taps, places), rows)
    return _padded("transposed_rules", outputs, rules.int(), capacity)


def inverse_rules(rules: Tensor, num_inputs: int) -> Tensor:
    taps, outputs = (rules >= 0).nonzero(as_tuple=True)
    inverse = rules.new_full((len(rules), num_inputs), -1, dtype=torch.int32)
    return inverse.index_put_((taps, rules[taps, outputs]), outputs.int())


def sparse_conv(features: Tensor, rules: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output = linked(features.new_zeros(rules.shape[1], len(weight)), features, weight)
    for tap, inputs in enumerate(rules):
        (outputs,) = (inputs >= 0).nonzero(as_tuple=True)
        output.index_add_(0, outputs, features.index_select(0, inputs[outputs]) @ weight[:, tap].T)
    return output if bias is None else output + bias


def sparse_max_pool(features: Tensor, rules: Tensor) -> Tensor:
    padded = F.pad(features, (0, 0, 0, 1))
    rows = rules.long().where(rules >= 0, len(features))
    argmax = rows.new_full((rules.shape[1], features.shape[1]), len(features))
    for inputs in rows[:, :, None]:
        maxima, own = padded.gather(0, argmax), padded[inputs[:, 0]]
        is_larger = (argmax == len(features)) | (own > maxima) | (own.isnan() & ~maxima.isnan())
        argmax = inputs.where(is_larger & (inputs < len(features)), argmax)
    return padded.gather(0, argmax)


def sparse_avg_pool(features: Tensor, rules: Tensor) -> Tensor:
    rows = rules.long().where(rules >= 0, len(features))
    return F.pad(features, (0, 0, 0, 1))[rows].sum(dim=0) / (rules >= 0).sum(dim=0).clamp(min=1)[:, None]


def _padded(operator: str, coords: Tensor, rules: Tensor, capacity: int | None) -> tuple[Tensor, Tensor]:
    spare = 0 if capacity is None else capacity - len(coords)
    if spare < 0:
        raise ValueError(f"{operator}: capacity must be at least {len(coords)}, got {capacity}")
    return F.pad(coords.int(), (0, 0, 0, spare), value=-1), F.pad(rules, (0, spare), value=-1)


def _per_column(coords: Tensor, size: _Size, for_batch: int) -> Tensor:
    return torch.tensor([for_batch, *repeated(size, coords.shape[1] - 1)], device=coords.device)


def _taps(coords: Tensor, kernel_size: _Size) -> Tensor:
    """`[K, 1, 1 + D]`: each tap's place in the kernel, with 0 for the batch."""
    places = itertools.product(*map(range, _per_column(coords, kernel_size, 1).tolist()))
    return torch.tensor(list(places), device=coords.device)[:, None]


def _cells(coords: Tensor, shape: Sequence[int]) -> Tensor:
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (coords * torch.tensor(steps, device=coords.device)).sum(dim=-1)


def _rows_at(coords: Tensor, shape: Sequence[int], wanted: Tensor) -> Tensor:
    """The row of `coords` that equals each of `wanted`, or -1."""
    if len(coords) == 0:
        return wanted.new_full(wanted.shape[:-1], -1, dtype=torch.int32)
    cells, rows = _cells(coords, shape).where(coords[:, 0] >= 0, -1).sort()
    nearest = rows[torch.searchsorted(cells, _cells(wanted, shape)).clamp(max=len(rows) - 1)]
    return nearest.where((coords[nearest] == wanted).all(dim=-1), -1).int()
