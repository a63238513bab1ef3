"""Standard forms of lift-splat's geometry.

Each step rounds as in cpp/driveops/camera/lift_splat/frustum.h, and so avoids MatMul: round depth bins and
axis-aligned cameras put whole planes of points exactly on the borders of cells.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from driveops.onnx._constants import folded_if_constant
from driveops.onnx._pooling import BAD_CAMERA, frustum_pool
from driveops.onnx._value import FLOAT64, INT32, Size, Value, arange, as_sizes, as_value, size_list

_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class _Affine(NamedTuple):
    linear: Value  # [B, N or 1, 3, 3]
    shift: Value  # [B, N or 1, 3, 1]

    def __call__(self, points: Value) -> Value:
        return _matmul(self.linear, points) + self.shift

    def after(self, first: "_Affine") -> "_Affine":
        return _Affine(_matmul(self.linear, first.linear), self(first.shift))

    def inverse(self) -> "_Affine":
        def rolled(rows: list[int], columns: list[int]) -> Value:
            return self.linear.take(rows, axis=2).take(columns, axis=3)

        cofactors = rolled(_NEXT, _NEXT) * rolled(_LAST, _LAST) - rolled(_LAST, _NEXT) * rolled(_NEXT, _LAST)
        adjugate = cofactors.permute(0, 1, 3, 2)
        determinant = _matmul(adjugate.take([0], axis=2), self.linear.take([0], axis=3))
        linear = adjugate * determinant.apply("Reciprocal")
        return _Affine(linear, _matmul(linear, -self.shift))

    def only_if(self, condition: Value) -> "_Affine":
        """Itself, or else one that is not finite."""
        return _Affine(self.linear, self.shift.where(condition, float("nan")))

    def is_finite(self) -> Value:
        return (self.linear.is_finite() & self.shift.is_finite()).all(2).all(3)


def lift_splat(feats: Value, depth: Value, *geometry: Any) -> tuple[Value, Value]:
    # A fixed size is a number, so that the cells of a fixed rig do not follow `feats`.
    sides = enumerate(feats.raw.shape[3:], start=3)
    featmap_size = [side if isinstance(side, int) else feats.size(axis) for axis, side in sides]
    cells = frustum_cells(*geometry, featmap_size)  # type: ignore[call-arg]
    return frustum_pool(feats, depth, cells, grid_size=geometry[-2]), cells


def frustum_cells(
    depth_bins: Value,
    intrinsics: Value,
    camera_to_ego: Value,
    image_augmentation: Value | None,
    bev_augmentation: Value | None,
    image_size: Sequence[Size],
    point_range: Sequence[float],
    grid_size: Sequence[Size],
    rounding: int,
    featmap_size: Sequence[Size],
) -> Value:
    to_grid = _read(camera_to_ego)
    if bev_augmentation is not None:
        to_grid = _read(bev_augmentation.unsqueeze(1)).after(to_grid)
    to_grid = to_grid.after(_read_projections(intrinsics).inverse())
    is_valid = to_grid.is_finite()

    sizes = depth_bins.size(0), *as_sizes(featmap_size)
    pixels = _pixels(depth_bins.to(FLOAT64), as_sizes(image_size), sizes)
    if image_augmentation is not None:
        augmentation = _read(image_augmentation)
        per_depth = augmentation.linear.take([0, 1], axis=2).take([2], axis=3)
        per_pixel = augmentation.linear.take([2], axis=2).take([0, 1], axis=3)
        keeps_rays = (per_depth.apply("Abs") < 1).all(2) & (per_pixel.apply("Abs") < 1).all(3)
        to_original = augmentation.only_if(keeps_rays).inverse()
        pixels, is_valid = to_original(pixels), is_valid & to_original.is_finite()
    depths = pixels.take([2], axis=2)
    points = to_grid((pixels.take([0, 1], axis=2) * depths).apply("Concat", depths, axis=2))

    low = [[each] for each in point_range[:3]]
    extent = [[point_range[axis + 3] - point_range[axis]] for axis in range(3)]
    counts = size_list(grid_size[::-1]).to(FLOAT64).unsqueeze(1)
    positions = (points - as_value(low, FLOAT64)) * counts / as_value(extent, FLOAT64)
    above = ((positions > -1) & (counts > 0)) if rounding else positions >= 0
    inside = (above & (positions < counts)).all(2)
    x, y, z = (positions.where(inside, 0).to(INT32).take([axis], axis=2) for axis in range(3))
    _, rows, columns = (size.to(INT32) for size in as_sizes(grid_size))
    cells = ((z * rows + y) * columns + x).where(inside, -1).where(is_valid, BAD_CAMERA)
    return folded_if_constant(cells).reshape(*intrinsics.sizes(2), *sizes)


def _matmul(left: Value, right: Value) -> Value:
    x, y, z = (left.take([axis], axis=3) * right.take([axis], axis=2) for axis in range(3))
    return x + y + z


def _read(matrices: Value) -> _Affine:
    """A 4x4 matrix with another last row than 0, 0, 0, 1, as a transposed one has, gets a shift of NaN."""
    matrices = matrices.to(FLOAT64)
    deviation = (
        (matrices.take([3], axis=2) - as_value([0, 0, 0, 1], FLOAT64)).apply("Abs").sum(3).unsqueeze(3)
    )
    rows = matrices.slice(0, 3, axis=2)
    return _Affine(rows.slice(0, 3, axis=3), rows.take([3], axis=3)).only_if(deviation < 1e-2)


def _read_projections(intrinsics: Value) -> _Affine:
    """Of 3x3, 3x4 or 4x4. The third row must give a depth, which that of a transposed matrix does not."""
    num_rows, num_columns = intrinsics.sizes(4)[2:]
    padded = intrinsics.to(FLOAT64).apply("Pad", size_list([0] * 6 + [4 - num_rows, 4 - num_columns]))
    corner = as_value([[0] * 4] * 3 + [[0, 0, 0, 1]], FLOAT64) * (4 - num_rows).to(FLOAT64)
    projections = _read(padded + corner)
    axis = projections.linear.take([2], axis=2)
    square = _matmul(axis, axis.permute(0, 1, 3, 2))
    sizes = projections.linear.apply("Abs")
    aside = sizes.take([2], axis=2).take([0], axis=3) + sizes.take([2], axis=2).take([1], axis=3)
    above = sizes.take([0], axis=2).take([2], axis=3) + sizes.take([1], axis=2).take([2], axis=3)
    deviation = aside + (sizes.take([2], axis=2).take([2], axis=3) - 1).apply("Abs")
    has_pose = (aside > 0) & (above > 0)
    return projections.only_if((has_pose & (square > 0.3) & (square < 3.5)) | (deviation < 0.01))


def _pixels(depth_bins: Value, image_size: Sequence[Value], sizes: Sequence[Value]) -> Value:
    """`[1, 1, 3, D * H * W]`: u, v and the depth of each point, for `sizes` of D, H and W."""
    v, u = (
        arange(count).to(FLOAT64) * ((side - 1).to(FLOAT64) / (count - 1).apply("Max", 1).to(FLOAT64))
        for side, count in zip(image_size, sizes[1:], strict=True)
    )
    u, v, bins = (each.expand(1, *sizes) for each in (u, v.unsqueeze(1), depth_bins.unsqueeze(1, 2)))
    return u.apply("Concat", v, bins, axis=0).reshape(1, 1, 3, sizes[0] * sizes[1] * sizes[2])
