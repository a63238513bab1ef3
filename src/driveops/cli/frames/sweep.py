"""Reads a LiDAR sweep. A raw file does not say what it holds, so its values must bear `frame.json` out."""

import io
import re

import torch
from torch import Tensor

from driveops.cli.frames.columns import apparent_columns, is_transposed
from driveops.cli.frames.manifest import Entry

_NPY = b"\x93NUMPY"
_OTHER_FORMATS = {  # by how they begin
    "a PCD file": rb"# \.PCD|VERSION ",
    "a PLY file": rb"ply\r?\n",
    "a LAS file": rb"LASF",
    "an HDF5 file": rb"\x89HDF",
    "a zip archive, as from np.savez or torch.save": rb"PK\x03\x04",
    "a pickle": rb"\x80[\x02-\x05][\x95c\]}(].*\.\Z",
    "compressed": rb"\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18",
    "text": rb"(\xef\xbb\xbf)?[\t\n\r -~]{24}|[-+.,0-9e\s]+\Z",
}
_REMEDY = "save it with np.save, or with .astype('<f4').tofile"
_MIN_REACH, _MAX_MEDIAN = 0.1, 150.0  # metres from the LiDAR


def read_sweep(lidar: Entry) -> Tensor:
    """The finite points, [N, 3] float32."""
    file, columns = lidar["file"], lidar["columns"].integer(minimum=3)
    content = file.path().read_bytes()
    rows = (_npy_rows if content.startswith(_NPY) else _raw_rows)(file, content, columns)
    points = rows[:, :3].float()
    points = points[points.isfinite().all(dim=1)]
    if len(points) == 0:
        raise file.content_error("holds no finite point")
    ranges = points.double().norm(dim=1)
    ranges = ranges[ranges > 0]  # a row of zeros is a beam without a return
    if len(ranges) and (ranges.median() > _MAX_MEDIAN or ranges.max() < _MIN_REACH):
        raise file.content_error(
            f"has its points a median of {ranges.median():.3g} from the origin; they must be in metres, "
            "not millimetres or centimetres, and in the LiDAR's frame"
        )
    return points


def _npy_rows(file: Entry, content: bytes, columns: int) -> Tensor:
    import numpy as np

    try:
        array = np.load(io.BytesIO(content))
    except Exception as error:  # a damaged header is parsed as Python, and fails in many ways
        raise file.content_error(f"is not a readable .npy file: {error}") from None
    if array.dtype.kind != "f":
        raise file.content_error(f"must hold plain floating-point numbers, got {array.dtype}")
    values = torch.from_numpy(array.astype(np.float64, order="C"))
    if values.ndim < 2:
        return _as_rows(file, values.flatten(), columns)
    if values.shape[-1] != columns:
        raise file.content_error(f"must have rows of lidar.columns = {columns}, got {list(values.shape)}")
    return values.flatten(0, -2)


def _raw_rows(file: Entry, content: bytes, columns: int) -> Tensor:
    import numpy as np

    for kind, start in _OTHER_FORMATS.items():
        if re.match(start, content, re.DOTALL):
            raise file.content_error(f"is {kind}, not float32 rows; {_REMEDY}")
    if len(content) % (4 * columns):
        raise file.error(
            f"names {file.path()}, whose {len(content)} bytes are not whole rows of {columns} float32 "
            "values; it is truncated, or lidar.columns is wrong"
        )
    values = torch.from_numpy(np.frombuffer(content, dtype="<f4").astype(np.float32))
    if len(values) and _is_another_type(values, columns):
        raise file.content_error(
            f"does not hold positions as little-endian float32 in {columns} columns, but perhaps float64 or "
            f"integers; {_REMEDY}"
        )
    return _as_rows(file, values, columns)


def _is_another_type(values: Tensor, columns: int) -> bool:
    """Other bits make random exponents, and the low halves of round float64 are never of an ordinary size."""
    sizes = values.view(-1, columns)[:, :3].abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    if int(((sizes < 1e-18) | (sizes > 1e12)).sum()) > len(sizes) / 20:
        return True
    if len(values) % (2 * columns):
        return False
    is_low_ordinary, is_high_ordinary = (
        ((values.abs() > 1e-6) & (values.abs() < 1e6)).view(-1, 2).unbind(dim=1)
    )
    return 10 * int(is_low_ordinary.sum()) < int(is_high_ordinary.sum()) - 4  # four can be chance


def _as_rows(file: Entry, values: Tensor, columns: int) -> Tensor:
    if len(values) == 0:
        return values.view(0, 3)
    if len(values) % columns:
        raise file.content_error(f"has {len(values)} values, not whole rows of lidar.columns = {columns}")
    apparent = apparent_columns(values, columns)
    if apparent == columns and is_transposed(values, columns):
        raise file.content_error(
            "seems to be transposed, with all of x first; save it as a row for each point"
        )
    if apparent != columns:
        raise file.content_error(
            f"seems to have {apparent} columns, but lidar.columns is {columns}; correct that, or save the "
            "rows with np.save, which records their shape"
        )
    return values.view(-1, columns)
