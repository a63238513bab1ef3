import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops._gradients import check_tensors
from driveops._other_devices import needs_float64
from driveops.camera._conditions import require_if_readable
from driveops.camera._lift_splat import frustum_cells

_NAME = "project_points"
_MIN_DEPTH = 1e-5  # metres
FAR_OUTSIDE = -1e4  # in widths of the image, so that no learned offset leads back into it


@needs_float64
def project_points(
    points: Tensor,
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    *,
    image_size: Sequence[int],
    image_augmentation: Tensor | None = None,
    bev_augmentation: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Projects 3-D points into each camera. It takes the calibration of `lift_splat`, and is its inverse.

    Pixel `(u, v)` has its centre at whole numbers, so its location is `((u + 0.5) / width, (v + 0.5) /
    height)`. That is what `deformable_aggregation` and `deformable_attention` take.

    A point behind a camera or on its plane, at a depth of at most 1e-5, gets the location -10000 there, with
    zero gradients. So it is never mirrored into the image. A point with a NaN gets NaN, and is not visible.

    The matrices are combined in float64 and applied in float32 or more, whatever autocast and TF32 allow.

    Args:
        points: `[B, ..., 3]`, floating point: in the frame that `camera_to_ego` and then `bev_augmentation`
            lead to, as the boxes and the BEV grid are.
        intrinsics: `[B, N, 3, 3]`, or 3x4 or 4x4, for N cameras. This and the other arguments are those of
            `lift_splat`. If you have only `lidar2img`, pass it here, and the identity as `camera_to_ego`.

    Returns:
        `locations` `[B, ..., N, 2]`, x and y as fractions of the network's input; `depth` `[B, ..., N]` along
        the optical axis, negative behind the camera; and `visible` `[B, ..., N]`, true where `0 < x < 1` and
        `0 < y < 1`. The first two are float64 if `points` is, and otherwise float32. They are
        differentiable in the points and the matrices.

    Raises:
        ValueError: for a matrix that `lift_splat` refuses, or a pose that has no inverse. On CUDA, that
            camera's locations and depths are NaN instead. So are they in any graph, for such a pose.

    Example:
        >>> camera = torch.tensor([[[[4.0, 0, 3.5], [0, 4, 1.5], [0, 0, 1]]]]), torch.eye(4)[None, None]
        >>> points = torch.tensor([[[1.0, 0, 2], [-1, 0, -2]]])
        >>> locations, depth, visible = project_points(points, *camera, image_size=(4, 8))
        >>> locations[0, :, 0].tolist(), depth.flatten().tolist(), visible.flatten().tolist()
        ([[0.75, 0.5], [-10000.0, -10000.0]], [2.0, -2.0], [True, False])
    """
    check_tensors(_NAME, points=points, intrinsics=intrinsics, camera_to_ego=camera_to_ego)
    accepted = _accepted_cameras(intrinsics, camera_to_ego, image_size, image_augmentation, bev_augmentation)
    batch_size, num_cameras = accepted.shape
    if points.dim() < 2 or points.shape[0] != batch_size or points.shape[-1] != 3:
        raise ValueError(f"{_NAME}: points must be [B={batch_size}, ..., 3], got {list(points.shape)}")
    if not points.is_floating_point():
        raise ValueError(f"{_NAME}: points must be floating point, got {points.dtype}")
    if points.device != intrinsics.device:
        raise ValueError(f"{_NAME}: tensors must be on one device, got {points.device} and {accepted.device}")
    matrices = _projections(intrinsics, camera_to_ego, bev_augmentation)
    invertible = matrices.isfinite().flatten(2).all(dim=2)
    require_if_readable(
        invertible,
        f"{_NAME}: camera_to_ego and bev_augmentation must be matrices that have an inverse, got others",
    )
    dtype = torch.promote_types(points.dtype, torch.float32)
    matrices = matrices.where((accepted & invertible)[..., None, None], math.nan).to(dtype)

    # The points are innermost from here on, [B, N, count], which vectorizes.
    count = math.prod(list(points.shape[1:-1]))
    coordinates = points.to(dtype).reshape(batch_size, 1, count, 3).transpose(2, 3).contiguous()
    u, v, depth = _transformed(matrices, coordinates.unbind(2))
    behind = depth <= _MIN_DEPTH
    divisor = depth.masked_fill(behind, 1)  # a division by 0 would give NaN gradients even where it is masked
    u, v = u / divisor, v / divisor
    if image_augmentation is not None:
        u, v, augmented = _transformed(image_augmentation[..., :3, :].to(dtype), (u, v, depth))
        depth = depth.where(behind, augmented)
    x = ((u + 0.5) / image_size[1]).masked_fill(behind, FAR_OUTSIDE)
    y = ((v + 0.5) / image_size[0]).masked_fill(behind, FAR_OUTSIDE)
    visible = (torch.minimum(x, y) > 0) & (torch.maximum(x, y) < 1)

    shape = *points.shape[:-1], num_cameras
    return (
        torch.stack([x, y], dim=3).transpose(1, 2).contiguous().view(*shape, 2),
        depth.mT.contiguous().view(shape),
        visible.mT.contiguous().view(shape),
    )


def _accepted_cameras(
    intrinsics: Tensor,
    camera_to_ego: Tensor,
    image_size: Sequence[int],
    image_augmentation: Tensor | None,
    bev_augmentation: Tensor | None,
) -> Tensor:
    """`[B, N]`: true, or false on CUDA for a refused camera. The core judges, by a frustum of one point."""
    try:
        cells = frustum_cells(
            intrinsics.new_ones(1, dtype=torch.float32),
            intrinsics,
            camera_to_ego,
            featmap_size=(1, 1),
            image_size=image_size,
            point_range=(0.0, 0.0, 0.0, 1.0, 1.0, 1.0),
            grid_size=(1, 1, 1),
            image_augmentation=image_augmentation,
            bev_augmentation=bev_augmentation,
        )
    except ValueError as error:
        raise ValueError(str(error).replace("frustum_cells", _NAME)) from None
    return cells[:, :, 0, 0, 0] >= -1


def _projections(intrinsics: Tensor, camera_to_ego: Tensor, bev_augmentation: Tensor | None) -> Tensor:
    """`[B, N, 3, 4]`, float64: from a point to `(u * depth, v * depth, depth)` in each original image."""
    intrinsics, pose = intrinsics[..., :3, :].double(), camera_to_ego.double()
    if bev_augmentation is not None:
        pose = bev_augmentation.double()[:, None] @ pose
    # The inverse by cofactors, since torch's calls a solver, which may wait for the GPU. Nor `linalg.cross`,
    # which the ONNX exporter does not fold, so that a fixed rig's graph would keep float64.
    columns = pose[..., :3, :3].mT
    first, second = columns.roll(-1, dims=2), columns.roll(-2, dims=2)
    adjugate = (first * second.roll(-1, dims=3) - first.roll(-1, dims=3) * second).roll(-1, dims=3)
    linear = intrinsics[..., :3] @ (adjugate / (adjugate * columns).sum(dim=3, keepdim=True))
    shift = -linear @ pose[..., :3, 3:]
    return torch.cat([linear, shift + intrinsics[..., 3:] if intrinsics.shape[3] == 4 else shift], dim=3)


def _transformed(matrices: Tensor, coordinates: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """`[B, N, 3, 4]` times three `[B, N or 1, count]`. A matmul would be narrowed by autocast and TF32."""
    *columns, result = matrices[..., None].unbind(3)
    for column, coordinate in zip(columns, coordinates, strict=True):
        result = torch.addcmul(result, column, coordinate[:, :, None])
    return result.unbind(2)
