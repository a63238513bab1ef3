"""Reads a camera's two matrices, and refuses those that cannot be what their keys say."""

import torch
from torch import Tensor

from driveops.cli.frames.camera import Camera
from driveops.cli.frames.manifest import Entry
from driveops.cli.frames.text import printable

_ROUNDING = 0.02  # what writing a rotation with two decimals does to its products
_FARTHEST_CAMERA = 20.0  # metres from the LiDAR


def read_camera(entry: Entry, width: int, height: int) -> Camera:
    """A fourth column of `cam2img`, as in KITTI's projections, becomes part of `lidar2cam`."""
    projection, lidar2cam = _matrix(entry["cam2img"], (3, 3)), _matrix(entry["lidar2cam"])
    cam2img = projection[:3, :3]
    _check_pinhole(entry["cam2img"], cam2img)
    if not entry.flag("cropped"):
        _check_fit(entry["cam2img"], cam2img, width, height)
    _check_rotation(entry["lidar2cam"], lidar2cam[:3, :3])
    baseline = torch.linalg.solve_triangular(cam2img, projection[:3, 3:], upper=True)[:, 0]
    for key, shift in (("lidar2cam", lidar2cam[:3, 3]), ("cam2img", baseline)):
        if not shift.norm() <= _FARTHEST_CAMERA:
            raise entry[key].error(
                f"moves the camera by {shift.norm():.4g}; its last column must be for metres, "
                "not millimetres or centimetres, and for the LiDAR's frame"
            )
    lidar2cam[:3, 3] += baseline
    return Camera(printable(entry["name"].text()), cam2img.contiguous(), lidar2cam, width, height)


def _matrix(entry: Entry, *other_shapes: tuple[int, int]) -> Tensor:
    """[4, 4], completed from the identity."""
    given, matrix = entry.numbers(*other_shapes, (3, 4), (4, 4)), torch.eye(4, dtype=torch.float64)
    if len(given) == 4 and not torch.allclose(given[3], matrix[3], atol=1e-6):
        raise entry.error(f"must end in the row 0, 0, 0, 1, got {given[3].tolist()}; is it transposed?")
    matrix[:3, : given.shape[1]] = given[:3]
    return matrix


def _check_pinhole(entry: Entry, cam2img: Tensor) -> None:
    if cam2img.tril(-1).abs().max() > 1e-6 or abs(cam2img[2, 2] - 1) > 1e-6 or cam2img.diag().min() <= 0:
        raise entry.error(
            "must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]] with positive focal lengths, "
            f"got {cam2img.tolist()}; is it transposed, or multiplied by lidar2cam?"
        )


def _check_fit(entry: Entry, cam2img: Tensor, width: int, height: int) -> None:
    """The principal point is near the middle, though data sets often cut off the sky or the bonnet.

    An image that was resized without its matrix moves the point along the diagonal.
    """
    (fx, _, cx), (_, fy, cy), _ = cam2img.tolist()
    right, down = cx / width - 0.5, cy / height - 0.5
    across = abs(right) - 0.5 / width  # the origin may be a pixel's corner or its centre
    is_resized = across > 0.06 and abs(right - down) < 0.06
    if is_resized or across > 0.15 or abs(down) > 0.35 + 0.5 / height or min(fx, fy) < width / 20:
        raise entry.error(
            f"has the focal length {fx:g} and the centre ({cx:g}, {cy:g}), which are not for an image of "
            f'{width} x {height} pixels; scale it with the image, or set "cropped": true if it is right'
        )


def _check_rotation(entry: Entry, rotation: Tensor) -> None:
    if (rotation @ rotation.T - torch.eye(3)).abs().max() > _ROUNDING or rotation.det() < 0:
        raise entry.error("must be rigid, but it scales, shears or mirrors")
    # Its rows are the camera's right, down and forward; those of its inverse are its columns.
    if rotation[1, 2] > -0.75 and rotation[2, 1] < -0.8:
        raise entry.error("is of a camera that is not upright, while its inverse is; is it cam2lidar?")
    if rotation[2, 2] > 0.9:
        raise entry.error("is of a camera that looks straight up; the LiDAR's z axis must point up")
