"""What the lift-splat operators share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driveops_testing.arguments import Arguments
from driveops_testing.extremes import with_outlier
from driveops_testing.opinfo import Extremes

SIZES = {
    "batch": 2,
    "cameras": 3,
    "bins": 5,
    "height": 4,
    "width": 7,
    "cells_z": 2,
    "cells_y": 6,
    "cells_x": 9,
}
LARGE = {"batch": 1, "cameras": 2, "bins": 3, "height": 30, "width": 40, "cells_y": 10, "cells_x": 15}
CHECKED = {"width": 19, "cells_y": 3, "cells_x": 4}  # many points in each cell

OPTIONAL = ("image_augmentation", "bev_augmentation")
MATRICES = ("intrinsics", "camera_to_ego", *OPTIONAL)
OPTIONS: tuple[Arguments, ...] = (
    {},
    {"image_augmentation": None, "bev_augmentation": None},
    {"rounding": "trunc"},
)


def _near(rows: Sequence[Sequence[float]], spread: float, *sizes: int) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64)
    noise = torch.randn(*sizes, *matrix.shape, dtype=torch.float64)
    noise[..., 3:, :] = 0
    return matrix + spread * noise


def geometry(batch: int, cameras: int, bins: int, cells_z: int, cells_y: int, cells_x: int) -> Arguments:
    """Cameras that look roughly along x, so that a column's points share cells."""
    forward: list[list[float]] = [[0, 0, 1, -4], [-1, 0, 0, 0], [0, -0.3, 0, 0], [0, 0, 0, 1]]
    unit = torch.eye(4).tolist()
    return {
        "depth_bins": torch.rand(bins, dtype=torch.float64) * 9 + 0.5,
        "intrinsics": _near([[6, 0, 5], [0, 5, 3], [0, 0, 1]], 0.02, batch, cameras),
        "camera_to_ego": _near(forward, 0.05, batch, cameras),
        "image_augmentation": _near(unit, 0.02, batch, cameras),
        "bev_augmentation": _near(unit, 0.1, batch),
        "image_size": (8, 12),
        "point_range": (-2.5, -3.0, -1.0, 4.0, 3.5, 1.25),
        "grid_size": (cells_z, cells_y, cells_x),
    }


def features(batch: int, cameras: int, channels: int, bins: int, height: int, width: int) -> Arguments:
    return {
        "feats": torch.randn(batch, cameras, channels, height, width, dtype=torch.float64),
        "depth": torch.randn(batch, cameras, bins, height, width, dtype=torch.float64),
    }


def front_features(n: int) -> Arguments:
    """Of the camera of `frustum_extremes`."""
    return {"feats": torch.randn(1, 1, 16, 4, n), "depth": torch.rand(1, 1, n, 4, n)}


def frustum_extremes(n: int, others: Arguments, variables: tuple[str, ...] = ()) -> Extremes:
    """One front camera with n depths, over n by n cells."""
    depth_bins = torch.linspace(1, 50, n)
    usual = others | {
        "depth_bins": depth_bins,
        "intrinsics": torch.tensor([[[[560.0, 0, 352], [0, 560, 128], [0, 0, 1]]]]),
        "camera_to_ego": torch.tensor([[[[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.5], [0, 0, 0, 1]]]]),
        "image_size": (256, 704),
        "point_range": (-54, -54, -10, 54, 54, 10),
        "grid_size": (1, n, n),
    }
    changes = {
        "all equal": {"depth_bins": torch.full((n,), 1e-3)},
        "one outlier": {"depth_bins": with_outlier(depth_bins, slice(1))},
    }
    return Extremes(usual, changes, variables)
