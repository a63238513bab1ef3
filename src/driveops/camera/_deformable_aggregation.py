from torch import Tensor

from driveops.camera._level_sampling import define_level_sampling


def deformable_aggregation(
    features: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    weights: Tensor,
) -> Tensor:
    """Gathers image features at each anchor's key points, over all cameras and levels, as Sparse4D does.

    `out[b, a, c]` sums, over points p, cameras k and levels l, `weights[b, a, p, k, l, group of c]` times the
    bilinear sample of that map at pixel `(x * W - 0.5, y * H - 0.5)`, with zeros around the map.
    A location counts only if `0 < x < 1` and `0 < y < 1`. Any other, NaN included, adds nothing and gets
    zero gradients. Results do not depend on the number of threads. On CUDA the features' gradient is
    repeatable under `torch.use_deterministic_algorithms(True)`, and all else always.

    Args:
        features: `[B, S, C]`, floating point: all maps, each row-major. See `pack_feature_maps`.
        spatial_shapes: `[K, L, 2]`, int32 or int64: height and width of each map.
        level_start_index: `[K, L]`, int32 or int64: the first row of each map on axis S.
        sampling_locations: `[B, A, P, K, 2]`, floating point: x and y as fractions of the image.
        weights: `[B, A, P, K, L, G]`, floating point, used as given. G divides C into contiguous groups.

    Returns:
        `[B, A, C]`, with the dtype of `features`. Differentiable once, in the three floating-point inputs.

    Raises:
        ValueError: if a map does not lie within `features`. On CUDA, what samples it is NaN instead.

    Example:
        >>> import driveops, torch
        >>> image = torch.tensor([[1.0, 2, 3], [4, 5, 6]]).view(1, 1, 1, 2, 3)
        >>> locations = torch.tensor([[0.5, 0.25], [0.25, 0.5], [0.0, 0.25]]).view(1, 3, 1, 1, 2)
        >>> packed = driveops.pack_feature_maps([image])
        >>> deformable_aggregation(*packed, locations, torch.ones(1, 3, 1, 1, 1, 1)).flatten().tolist()
        [2.0, 2.75, 0.0]
    """
    gathered: Tensor = _forward(features, spatial_shapes, level_start_index, sampling_locations, weights)
    return gathered


def _fake(features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return features.new_empty(features.shape[0], locations.shape[1], features.shape[2])


_forward = define_level_sampling("deformable_aggregation", "features", _fake)
