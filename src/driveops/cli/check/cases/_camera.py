from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import driveops
from driveops.cli.bench.workload import random_features
from driveops.cli.check.cases._draw import Arguments, Cases, uniform

# Kernels differ for few channels, for whole vectors of them, and for channels that are innermost.
_CHANNELS = ((3, False), (20, False), (20, True), (9, True))


def _deformable_aggregation() -> Iterator[Arguments]:
    for num_channels in 6, 40:
        maps = [torch.randn(2, 3, num_channels, *level) for level in ((6, 9), (3, 4))]
        features, spatial_shapes, level_start_index = driveops.pack_feature_maps(maps)
        yield {
            "features": features.requires_grad_(),
            "spatial_shapes": spatial_shapes,
            "level_start_index": level_start_index,
            "sampling_locations": uniform(-0.2, 1.2, 2, 5, 47, 3, 2).requires_grad_(),
            "weights": torch.randn(2, 5, 47, 3, 2, 2).requires_grad_(),
        }


def _roi_align_rotated() -> Iterator[Arguments]:
    for sampling_ratio, (num_channels, channels_last) in zip((2, 0, 3, 12), _CHANNELS, strict=True):
        rois = uniform([0, -2, -2, 1, 1, -3], [2, 24, 40, 30, 20, 3], 5, 6)
        rois[:, 0].floor_()
        yield {
            "input": random_features(2, num_channels, 19, 11, channels_last=channels_last),
            "rois": rois,
            "output_size": (3, 4),
            "spatial_scale": 0.5,
            "sampling_ratio": sampling_ratio,
            "aligned": channels_last,
            "clockwise": sampling_ratio == 0,
        }


def _bev_pool() -> Iterator[Arguments]:
    for num_rows, num_channels in (4000, 3), (3000, 20):
        yield {
            "feats": random_features(num_rows, num_channels),
            "coords": uniform(-0.1, [3.1, 4.1, 1.1, 2.1], num_rows, 4).floor().long(),
            "grid_size": (2, 1, 3, 4),
        }


def _grid_sample_3d() -> Iterator[Arguments]:
    options = ("bilinear", "border"), ("bilinear", "zeros"), ("bilinear", "reflection"), ("nearest", "zeros")
    for (mode, padding_mode), (num_channels, channels_last) in zip(options, _CHANNELS, strict=True):
        yield {
            "input": random_features(2, num_channels, 3, 5, 7, channels_last=channels_last),
            "grid": uniform(-1.3, 1.3, 2, 2, 4, 9, 3).requires_grad_(),
            "mode": mode,
            "padding_mode": padding_mode,
            "align_corners": channels_last,
        }
    # So many channels that a block on a GPU takes them in several steps.
    yield {"input": random_features(1, 604, 1, 2, 2), "grid": uniform(-1, 1, 1, 1, 1, 40, 3)}


def _attention(draw_locations: Callable[..., Tensor]) -> Iterator[Arguments]:
    # The last has so many points that a block on a GPU lists them in turns.
    for head_size, num_queries, num_points in (3, 9, 3), (40, 5, 4), (8, 1, 300):
        yield {
            "value": torch.randn(2, 66, 2, head_size, requires_grad=True),
            "spatial_shapes": torch.tensor([[6, 9], [3, 4]]),
            "level_start_index": torch.tensor([0, 54]),
            "sampling_locations": draw_locations(2, num_queries, 2, 2, num_points, 2),
            "weights": torch.randn(2, num_queries, 2, 2, num_points, requires_grad=True),
        }


def _multi_view_sample() -> Iterator[Arguments]:
    for num_channels in 3, 20:
        yield {
            "feature_maps": [
                torch.randn(2, 3, *level, num_channels, requires_grad=True) for level in ((6, 9), (3, 4))
            ],
            "sampling_locations": uniform(-0.2, 1.2, 2, 9, 4, 3).requires_grad_(),
            "weights": torch.randn(2, 9, 4, 2, requires_grad=True),
        }


def _deform_conv2d() -> Iterator[Arguments]:
    # A GPU multiplies in half where the weight is half too.
    for num_channels, groups, channels_last, dtype in (
        (3, 1, False, torch.float32),
        (24, 2, True, torch.float16),
    ):
        yield {
            "input": random_features(2, num_channels, 5, 7, channels_last=channels_last),
            "offset": torch.randn(2, 3 * 12, 3, 8, requires_grad=True),
            "weight": torch.randn(6, num_channels // groups, 3, 2).to(dtype).requires_grad_(),
            "bias": torch.randn(6, requires_grad=True),
            "mask": torch.rand(2, 3 * 6, 3, 8, requires_grad=True),
            "stride": (2, 1),
            "padding": 1,
        }


def _bev_pool_weighted() -> Iterator[Arguments]:
    for num_channels in 3, 20:
        yield {
            "feats": random_features(50, num_channels),
            "depth": torch.rand(300, requires_grad=True),
            "feat_index": torch.randint(50, (900,)),
            "depth_index": torch.randint(300, (900,)),
            "cell_index": torch.randint(-2, 24, (900,)),
            "grid_size": (2, 1, 3, 4),
        }


def _affine(spread: float, *sizes: int) -> Tensor:
    return torch.eye(4) + uniform(-spread, spread, *sizes, 4, 4) * torch.tensor([[1], [1], [1], [0]])


def _geometry(rounding: str) -> Arguments:
    return {
        "depth_bins": uniform(1, 3, 5),
        "intrinsics": torch.eye(3) + uniform(-0.08, 0.08, 2, 3, 3, 3),
        "camera_to_ego": _affine(1, 2, 3),
        "image_augmentation": _affine(0.1, 2, 3),
        "bev_augmentation": _affine(0.5, 2),
        "image_size": (2, 3),
        "point_range": (-4.0, -3.0, -3.0, 3.0, 4.0, 3.0),
        "grid_size": (2, 3, 4),
        "rounding": rounding,
    }


def _frustum_cells() -> Iterator[Arguments]:
    for rounding in "floor", "trunc":
        yield _geometry(rounding) | {"featmap_size": (4, 19)}


def _frustums(others: Callable[[], Arguments]) -> Iterator[Arguments]:
    for num_channels in 3, 20:
        feats = torch.randn(2, 3, num_channels, 4, 19, requires_grad=True)
        yield {"feats": feats, "depth": torch.rand(2, 3, 5, 4, 19, requires_grad=True), **others()}


def _roi_align() -> Iterator[Arguments]:
    for mode, arguments in zip(("mean", "mean", "max", "max"), _roi_align_rotated(), strict=True):
        image, centres, sides, _ = arguments.pop("rois").split([1, 2, 2, 1], dim=1)
        del arguments["clockwise"]
        yield arguments | {
            "rois": torch.cat([image, centres - sides / 2, centres + sides / 2], dim=1),
            "mode": mode,
        }


def _border_align() -> Iterator[Arguments]:
    for num_channels, channels_last in (3, False), (20, True):
        input = random_features(2, 4 * num_channels, 6, 9, channels_last=channels_last)
        yield {"input": input, "boxes": uniform(-2, 10, 2, 7, 4), "pool_size": 3}


CASES: Cases = {
    "deformable_aggregation": _deformable_aggregation,
    "roi_align_rotated": _roi_align_rotated,
    "bev_pool": _bev_pool,
    "grid_sample_3d": _grid_sample_3d,
    "deformable_attention": partial(_attention, lambda *sizes: uniform(-0.2, 1.2, *sizes).requires_grad_()),
    "geometric_kernel_attention": partial(_attention, lambda *sizes: torch.randint(-1, 10, sizes)),
    "multi_view_sample": _multi_view_sample,
    "deform_conv2d": _deform_conv2d,
    "bev_pool_weighted": _bev_pool_weighted,
    "lift_splat": partial(_frustums, partial(_geometry, "floor")),
    "frustum_cells": _frustum_cells,
    "frustum_pool": partial(
        _frustums, lambda: {"cells": torch.randint(-1, 4, (1, 3, 5, 4, 19)), "grid_size": (1, 2, 2)}
    ),
    "roi_align": _roi_align,
    "border_align": _border_align,
}
