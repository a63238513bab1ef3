from collections.abc import Sequence

from torch import Tensor

from driveops._gradients import Gradients, checked_mask, export_to_grad
from driveops.camera._level_sampling import define_level_sampling, level_sampling_gradients
from driveops.camera._level_tables import Table, level_tables


def deformable_aggregation(
    features: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Gathers image features at each anchor's key points, as in Sparse4D and SparseDrive.

    `out[b, a, c]` sums, over points p, cameras k and levels l, `weights[b, a, p, k, l, group of c]` times the
    bilinear sample of that map at pixel `(x * W - 0.5, y * H - 0.5)`, with zeros around the map.

    A location counts only if `0 < x < 1` and `0 < y < 1`, so projections need no masking. Any other, NaN
    included, adds nothing and gets zero gradients. A location in view reads all its neighbours in the map.
    An infinity in one gives NaN even where its bilinear weight is exactly 0; the reference skips that one.
    On the CPU an infinite weight gives NaN there too, and where the neighbours do not share one sign.

    On CUDA the gradient of `features` uses atomics, unless `torch.use_deterministic_algorithms(True)` is set.

    Args:
        features: `[B, S, C]`, floating point: all maps, each row-major. See `pack_feature_maps`.
        spatial_shapes: `[K, L, 2]`, int32, int64 or a list: height and width of each map, at most 2^24.
        level_start_index: `[K, L]`, likewise: the first row of each map on axis S. With None, each follows
            the one before, camera by camera, and they must fill `features`.
        sampling_locations: `[B, A, P, K, 2]`, floating point: x and y as fractions of the image, for P points
            of A anchors.
        weights: `[B, A, P, K, L, G]`, floating point, used as given. G divides C into contiguous groups.

    Returns:
        `[B, A, C]`, with the dtype of `features`. Differentiable once, in the three floating-point inputs.

    Raises:
        ValueError: if a map does not lie within `features`. On CUDA, anchors with a point in view of its
            camera are NaN instead. So are the gradients of those locations and of their weights in that map,
            and the map adds nothing to the gradient of `features`.

    Example:
        >>> import driveops, torch
        >>> image = torch.tensor([[1.0, 2, 3], [4, 5, 6]]).view(1, 1, 1, 2, 3)
        >>> locations = torch.tensor([[0.5, 0.25], [0.25, 0.5], [0.0, 0.25]]).view(1, 3, 1, 1, 2)
        >>> packed = driveops.pack_feature_maps([image])
        >>> deformable_aggregation(*packed, locations, torch.ones(1, 3, 1, 1, 1, 1)).flatten().tolist()
        [2.0, 2.75, 0.0]
    """
    tables = level_tables("deformable_aggregation", features, spatial_shapes, level_start_index)
    gathered: Tensor = _op(features, *tables, sampling_locations, weights)
    return gathered


@export_to_grad
def deformable_aggregation_backward(
    grad_output: Tensor,
    features: Tensor,
    spatial_shapes: Table,
    level_start_index: Table | None,
    sampling_locations: Tensor,
    weights: Tensor,
    *,
    output_mask: Sequence[bool] = (True, True, True),
) -> Gradients:
    """The gradients of `deformable_aggregation`, from `grad_output` `[B, A, C]`.

    Returns:
        The gradients of `features`, `sampling_locations` and `weights`, each shaped like its input. The last
        two share one pass.
    """
    tables = level_tables("deformable_aggregation_backward", features, spatial_shapes, level_start_index)
    tensors = grad_output, features, *tables, sampling_locations, weights
    needs = checked_mask("deformable_aggregation_backward", output_mask, 3)
    return level_sampling_gradients(_backward_op, tensors, needs)


def _fake(features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return features.new_empty(features.shape[0], locations.shape[1], features.shape[2])


_op, _backward_op = define_level_sampling("deformable_aggregation", "features", _fake)
