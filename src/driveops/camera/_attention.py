from torch import Tensor

from driveops.camera._level_sampling import define_level_sampling


def deformable_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Multi-scale deformable attention, as Deformable DETR and BEVFormer use it.

    `out[b, q, m * D + d]` sums, over levels l and points p, `weights[b, q, m, l, p]` times the bilinear
    sample of head m's map at pixel `(x * W - 0.5, y * H - 0.5)`, with zeros around the map. A location that
    is NaN, or half a pixel or more outside, adds nothing and gets zero gradients. Results do not depend on
    the number of threads. On CUDA the gradient of `value` is repeatable under
    `torch.use_deterministic_algorithms(True)`, and all else always.

    Args:
        value: `[B, S, M, D]`, floating point: all maps, each row-major, in M heads of any size D.
        spatial_shapes: `[L, 2]`, int32 or int64: height and width of each map.
        level_start_index: `[L]`, int32 or int64: the first row of each map on axis S.
        sampling_locations: `[B, Q, M, L, P, 2]`, floating point: x and y as fractions of the map.
        weights: `[B, Q, M, L, P]`, floating point, used as given.

    Returns:
        `[B, Q, M * D]`, with the dtype of `value`. Differentiable once, in the three floating-point inputs.

    Raises:
        ValueError: if a map does not lie within `value`. On CUDA, the result is NaN instead.

    Example:
        >>> import torch
        >>> value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1)
        >>> tables = torch.tensor([[2, 3]]), torch.tensor([0])
        >>> locations = torch.tensor([[0.5, 0.25], [0.25, 0.5], [0.0, 0.25]]).view(1, 3, 1, 1, 1, 2)
        >>> deformable_attention(value, *tables, locations, torch.ones(1, 3, 1, 1, 1)).flatten().tolist()
        [2.0, 2.75, 0.5]
    """
    attended: Tensor = _deformable(value, spatial_shapes, level_start_index, sampling_locations, weights)
    return attended


def geometric_kernel_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """`deformable_attention` at whole pixels, without interpolation, as MapTR uses it.

    A location off the map reads the nearest pixel of its edge.

    Args:
        value: `[B, S, M, D]`, floating point: all maps, each row-major, in M heads of any size D.
        spatial_shapes: `[L, 2]`, int32 or int64: height and width of each map.
        level_start_index: `[L]`, int32 or int64: the first row of each map on axis S.
        sampling_locations: `[B, Q, M, L, P, 2]`, int32 or int64: x and y in pixels.
        weights: `[B, Q, M, L, P]`, floating point, used as given.

    Returns:
        `[B, Q, M * D]`, with the dtype of `value`. Differentiable once, in `value` and `weights`.

    Raises:
        ValueError: if a map does not lie within `value`. On CUDA, the result is NaN instead.

    Example:
        >>> import torch
        >>> value = torch.tensor([1.0, 2, 3, 4, 5, 6]).view(1, 6, 1, 1)
        >>> tables = torch.tensor([[2, 3]]), torch.tensor([0])
        >>> pixels = torch.tensor([[1, 0], [9, 1]]).view(1, 2, 1, 1, 1, 2)
        >>> geometric_kernel_attention(value, *tables, pixels, torch.ones(1, 2, 1, 1, 1)).flatten().tolist()
        [2.0, 6.0]
    """
    attended: Tensor = _geometric(value, spatial_shapes, level_start_index, sampling_locations, weights)
    return attended


def _fake(value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(value.shape[0], locations.shape[1], value.shape[2] * value.shape[3])


_deformable = define_level_sampling("deformable_attention", "value", _fake)
_geometric = define_level_sampling("geometric_kernel_attention", "value", _fake)
