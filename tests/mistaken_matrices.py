"""Camera matrices as users get them wrong."""

import torch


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
