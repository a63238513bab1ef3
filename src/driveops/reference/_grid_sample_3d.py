import torch
from torch import Tensor

from driveops._arguments import choice
from driveops.reference._common.interpolation import interpolate
from driveops.reference._common.zeros import linked


def grid_sample_3d(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    choice("grid_sample_3d", "mode", mode, ("bilinear", "nearest"))
    choice("grid_sample_3d", "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    sizes = input.shape[2:]
    output = linked(input.new_zeros(*input.shape[:2], *grid.shape[1:4]), input, grid)
    for batch, (volume, points) in enumerate(zip(input, grid, strict=True)):
        x, y, z = points.flatten(0, 2).unbind(dim=1)
        positions = [
            _position(*axis, padding_mode, align_corners) for axis in zip((z, y, x), sizes, strict=True)
        ]
        if mode == "nearest":
            positions = [position.round() for position in positions]
        output[batch] = interpolate(volume.flatten(1).T, sizes, positions).T.reshape(output.shape[1:])
    return output


def _position(coordinate: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """From the grid's -1 to 1, to voxels. NaN stays NaN."""
    if padding_mode == "reflection":
        folded = (coordinate.fmod(4) + 1).remainder(4)
        coordinate = torch.where(folded > 2, 4 - folded, folded) - 1
    if padding_mode == "border":
        coordinate = coordinate.clamp(-2, 2)  # an infinity times the zero span of a single voxel would be NaN
    position = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if padding_mode == "zeros":
        return position
    # A position on the outermost centre has no gradient either.
    return position.where((position > 0) & (position < size - 1), position.detach().clamp(0, size - 1))
