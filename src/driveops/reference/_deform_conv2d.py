import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._arguments import repeated
from driveops.reference._common.interpolation import interpolate_inside
from driveops.reference._common.zeros import linked


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    batch_size, num_channels, *sizes = input.shape
    num_outputs, group_channels, *kernel_size = weight.shape
    num_groups = num_channels // group_channels if group_channels else 1
    y, x = (
        torch.arange(kernel)[:, None] * spacing + torch.arange(count) * step - pad  # [kernel, output]
        for kernel, count, step, pad, spacing in zip(
            kernel_size,
            offset.shape[2:],
            *(repeated(value, 2) for value in (stride, padding, dilation)),
            strict=True,
        )
    )
    # [N, K, kh, kw, y or x, Ho, Wo]
    offset = offset.unflatten(1, (offset.shape[1] // (2 * len(y) * len(x)), *kernel_size, 2))
    y, x = offset[:, :, :, :, 0] + y[:, None, :, None], offset[:, :, :, :, 1] + x[:, None, :]
    factors = torch.ones_like(y) if mask is None else mask.reshape(y.shape)

    maps = input.unflatten(1, (y.shape[1], num_channels // y.shape[1]))
    # [N, K, C / K, kh, kw, Ho, Wo]
    columns = linked(input.new_zeros(*maps.shape[:3], *y.shape[2:]), input, offset, factors)
    for at in itertools.product(range(batch_size), range(y.shape[1])):
        samples = interpolate_inside(maps[at].flatten(1).T, sizes, (y[at].flatten(), x[at].flatten()))
        columns[at] = samples.T.unflatten(1, y.shape[2:]) * factors[at]
    output = torch.einsum(
        "ngcabyx,gocab->ngoyx",
        columns.flatten(1, 2).unflatten(1, (num_groups, group_channels)),
        weight.unflatten(0, (num_groups, num_outputs // num_groups)),
    ).flatten(1, 2)
    return (output if bias is None else output + bias[:, None, None]).contiguous()
