import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.camera._level_tables import integers_like


def pack_feature_maps(feature_maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Packs a pyramid of camera maps into the first three arguments of `deformable_aggregation`.

    The maps are laid out camera by camera, and within a camera level by level, as in Sparse4D.

    Args:
        feature_maps: one `[B, K, C, H, W]` tensor per level, for K cameras. Only H and W differ.

    Returns:
        `features` `[B, S, C]`, which is differentiable, and the int64 tables `spatial_shapes` `[K, L, 2]`
        and `level_start_index` `[K, L]`, all on the maps' device.

    Example:
        >>> levels = [torch.zeros(1, 2, 8, 4, 6), torch.zeros(1, 2, 8, 2, 3)]
        >>> features, spatial_shapes, level_start_index = pack_feature_maps(levels)
        >>> list(features.shape), spatial_shapes[0].tolist(), level_start_index.tolist()
        ([1, 60, 8], [[4, 6], [2, 3]], [[0, 24], [30, 54]])
    """
    shapes = [list(level.shape) for level in feature_maps]
    if not shapes or any(len(shape) != 5 or shape[:3] != shapes[0][:3] for shape in shapes):
        raise ValueError(
            "pack_feature_maps: feature_maps must be one or more [B, K, C, H, W] tensors "
            f"with the same B, K and C, got {shapes}"
        )
    features = torch.cat([level.flatten(3).transpose(2, 3) for level in feature_maps], dim=2).flatten(1, 2)
    num_cameras = shapes[0][1]
    *starts, rows_per_camera = itertools.accumulate([0, *(shape[3] * shape[4] for shape in shapes)])
    sides = integers_like(features, [side for shape in shapes for side in shape[3:]])
    spatial_shapes = sides.view(-1, 2).repeat(num_cameras, 1, 1)
    camera_starts = torch.arange(num_cameras, device=features.device) * rows_per_camera
    return features, spatial_shapes, camera_starts[:, None] + integers_like(features, starts)
