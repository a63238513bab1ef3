"""mx_driving's general-purpose operators, each a few calls of torch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from driveops.compat._common.arguments import Number, indices, integer, require_shape, sizes, widened
from driveops.compat._tracing import is_exporting


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """`torch.hypot`.

    Unlike the original, it does not overflow above 1.8e19, and its gradient broadcasts across ranks.
    """
    if torch.onnx.is_in_onnx_export():  # which has no translation
        return (x.double().square() + y.double().square()).sqrt().to(torch.result_type(x, y))
    return torch.hypot(x, y)


def npu_add_relu(x: Tensor, y: Tensor) -> Tensor:
    """`relu(x + y)`, always in a new tensor.

    The original overwrites `x` from 2,000,000 elements on, and does not broadcast.
    """
    return (x + y).relu_()


def npu_fused_bias_leaky_relu(
    x: Tensor, bias: Tensor, negative_slope: Number = 0.2, scale: Number = 2**0.5
) -> Tensor:
    """`scale * leaky_relu(x + bias)`, with `bias` along axis 1. Unlike the original, it has gradients."""
    name = "npu_fused_bias_leaky_relu"
    if x.ndim < 2:
        raise ValueError(f"{name}: x must be [N, C, ...], got {list(x.shape)}")
    require_shape(name, "bias", bias, x.shape[1])
    shifted = x + bias.to(x.dtype).reshape(len(bias), *[1] * (x.ndim - 2))
    return F.leaky_relu(shifted, float(negative_slope)) * float(scale)


def npu_max_pool2d(x: Tensor, kernel_size: Number, stride: Number, padding: Number) -> Tensor:
    """`torch.nn.functional.max_pool2d`.

    It takes any window, has a gradient, and keeps the memory format of `x`.
    """
    return F.max_pool2d(x, sizes(kernel_size), sizes(stride), sizes(padding))


def npu_batch_matmul(projection_mat: Tensor, pts_extend: Tensor) -> Tensor:
    """`torch.matmul`. Autocast and TF32 do not narrow a product with columns: they hold positions.

    Unlike the original, it is also right for more than one column.
    """
    name = "npu_batch_matmul"
    if projection_mat.ndim < 2 or pts_extend.shape[-2:] != (projection_mat.shape[-1], 1):
        return projection_mat @ pts_extend
    products = widened(name, "projection_mat", projection_mat) * widened(name, "pts_extend", pts_extend).mT
    return products.sum(dim=-1, keepdim=True).to(torch.promote_types(projection_mat.dtype, pts_extend.dtype))


def npu_index_select(feature: Tensor, dim: Number, index: Tensor) -> Tensor:
    """`torch.index_select`. It takes any axis and rank, and an empty index."""
    return feature.index_select(integer(dim), index)


def npu_unique(input_tensor: Tensor) -> Tensor:
    """The distinct values, ascending. The result is always 1-D, and exact for large integers."""
    values: Tensor = input_tensor.detach().unique()
    return values


def graph_softmax(src: Tensor, index: Tensor) -> Tensor:
    """A softmax over each group of rows of `src` that have the same `index`.

    It takes any trailing shape, and no rows. It does not wait for a GPU.
    """
    name = "graph_softmax"
    if src.ndim == 0:
        raise ValueError(f"{name}: src must be [E, ...], got []")
    require_shape(name, "index", index, src.shape[0])
    logits, nodes = widened(name, "src", src), indices(index).contiguous()
    # Numbered by its first index in sorted order, a group is below E: nobody needs the count of nodes.
    if is_exporting():  # ONNX has no search
        groups = nodes.unique(return_inverse=True)[1]
    else:
        groups = torch.searchsorted(nodes.sort().values, nodes)
    targets = groups.reshape(src.shape[0], *[1] * (src.ndim - 1)).expand_as(src)
    maxima = torch.zeros_like(logits).scatter_reduce_(0, targets, logits.detach(), "amax", include_self=False)
    powers = (logits - maxima.index_select(0, groups)).exp()
    sums = torch.zeros_like(powers).index_add(0, groups, powers)
    return (powers / sums.index_select(0, groups)).to(src.dtype)


class Hypot:
    apply = staticmethod(hypot)


class AddReluFunction:
    apply = staticmethod(npu_add_relu)


class FusedBiasLeakyReLU:
    apply = staticmethod(npu_fused_bias_leaky_relu)


class MaxPool2d:
    apply = staticmethod(npu_max_pool2d)


class IndexSelectFunction:
    apply = staticmethod(npu_index_select)


class UniqueFunction:
    apply = staticmethod(npu_unique)


class GraphSoftmax:
    apply = staticmethod(graph_softmax)
