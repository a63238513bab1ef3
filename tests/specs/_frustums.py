import torch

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


def _near(matrix, spread, *sizes):
    matrix = torch.tensor(matrix, dtype=torch.float64)
    noise = torch.randn(*sizes, *matrix.shape, dtype=torch.float64)
    noise[..., 3:, :] = 0
    return matrix + spread * noise


def geometry(batch, cameras, bins, cells_z, cells_y, cells_x):
    """Cameras that look roughly along x, so that a column's points share cells."""
    forward = [[0, 0, 1, -4], [-1, 0, 0, 0], [0, -0.3, 0, 0], [0, 0, 0, 1]]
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


def features(batch, cameras, channels, bins, height, width):
    return {
        "feats": torch.randn(batch, cameras, channels, height, width, dtype=torch.float64),
        "depth": torch.randn(batch, cameras, bins, height, width, dtype=torch.float64),
    }


OPTIONAL = ("image_augmentation", "bev_augmentation")
MATRICES = ("intrinsics", "camera_to_ego", *OPTIONAL)
OPTIONS = ({}, {"image_augmentation": None, "bev_augmentation": None}, {"rounding": "trunc"})


def with_baseline(intrinsics):
    """4x4, with a fourth column as KITTI's."""
    projections = torch.nn.functional.pad(intrinsics, (0, 1, 0, 1))
    projections[..., 3] = projections.new_tensor([4.5, -2, 0.3, 1])
    return projections


def _padded(intrinsics):
    return with_baseline(intrinsics) * torch.block_diag(torch.ones(3, 3), torch.ones(1, 1))


_TO_UNIT_IMAGE = torch.tensor([[0.1], [0.15], [1]])
_SHIFT_IN_3X3 = torch.tensor([[0, 0, 0, 0], [0, 0, -2, 0], [0, 0, 0, 0], [0, 0, 0, 0]])

MISTAKES = {
    "transposed 3x3": ("intrinsics", lambda matrices: matrices.mT),
    "transposed 4x4": ("intrinsics", lambda matrices: with_baseline(matrices).mT),
    "padded and transposed": ("intrinsics", lambda matrices: _padded(matrices).mT),
    "padded with zeros": ("intrinsics", lambda matrices: torch.nn.functional.pad(matrices, (0, 1, 0, 1))),
    "resized in all rows": ("intrinsics", lambda matrices: matrices * 0.5),
    "slightly resized": ("intrinsics", lambda matrices: matrices.triu() * 0.95),
    "normalized and transposed": ("intrinsics", lambda matrices: (matrices.triu() * _TO_UNIT_IMAGE).mT),
    "shift of a transposed 3x3": ("image_augmentation", lambda matrices: matrices + _SHIFT_IN_3X3.T),
    "shift of a 3x3": ("image_augmentation", lambda matrices: matrices + _SHIFT_IN_3X3),
    "transposed pose": ("camera_to_ego", lambda matrices: matrices.mT),
}
