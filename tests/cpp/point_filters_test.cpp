// The CUDA kernels' filters for points in boxes and in frustums, against the same geometry in float64.
#include "driveops/boxes/roi_aware_pool_3d/filter.h"
#include "driveops/camera/lift_splat/filtered_frustum.h"
#include "support/filters.h"

namespace driveops::testing {
namespace {

// Of the points within a box's bounds. Borderline ones are within a few steps of a face, or of a border of cells.
Float64Share sweep_boxes(bool borderline) {
  Float64Share share;
  for_each_seed(200, [&](Random& random) {
    const double spread = borderline ? random.pick({0.0, 1.0, 50.0, 1e5}) : 50;
    const double unit = borderline && random.one_in(4) ? std::exp2(random.real(-145, 125)) : 1;
    double columns[] = {random.real(-spread, spread),
                        random.real(-spread, spread),
                        random.real(-2, 2),
                        random.real(0.5, 12),
                        random.real(0.5, 3),
                        random.real(1, 4),
                        random.one_in(5) ? 0 : random.real(-4, 4)};
    if (borderline && random.one_in(5)) columns[random.integer(3, 5)] *= std::exp2(random.real(-25, 0));
    for (int column = 0; column < 7; ++column)
      columns[column] = rounded(DType::kFloat32, columns[column] * (column < 6 ? unit : 1));
    const FilteredOrientedBox box = FilteredOrientedBox::of(columns);
    const BoxCells cells{{14, 12, 5}};
    for (int trial = 0; trial < 300; ++trial) {
      double place[3];
      for (int axis = 0; axis < 3; ++axis) {
        const double border = 2.0 * random.pick({int64_t{0}, random.integer(1, cells.sizes[axis])}) / cells.sizes[axis];
        place[axis] = box.half_sizes[axis] * (borderline && random.one_in(3) ? border - 1 : random.real(-1.2, 1.2));
      }
      const float x = nudged(random, columns[0] + (place[0] * box.cosine) - (place[1] * box.sine));
      const float y = nudged(random, columns[1] + (place[0] * box.sine) + (place[1] * box.cosine));
      const float z = nudged(random, columns[2] + place[2]);
      if (!box.may_contain(x, y, z)) continue;
      const LocalPoint<double> local = box.local(x, y, z);
      const int32_t exact = box.contains(local) ? cells.cell_of(box, local) : kOutsideBox;
      const std::optional<int32_t> cell = filtered_cell(cells, box, x, y, z);
      share.count(cell.has_value());
      EXPECT(cell.value_or(exact) == exact);
      EXPECT(box.filtered_contains(box.rounded.local(x, y, z)).value_or(box.contains(local)) == box.contains(local));
    }
  });
  return share;
}

TEST(filtered_points_agree_with_float64_on_faces_and_borders) { sweep_boxes(true).expect_between(0.1, 0.8); }

TEST(filtered_points_settle_in_ordinary_boxes) { sweep_boxes(false).expect_between(0, 0.001); }

// A camera of 1600 by 900 pixels, scaled and cropped, over cells of 0.4 m. The grid's centre is at (origin, origin).
// A borderline depth is within a few steps of where the pixel's ray crosses a border of cells.
Float64Share sweep_frustums(bool borderline) {
  Float64Share share;
  for_each_seed(60, [&](Random& random) {
    const double origin = random.pick({0.0, 4e6, borderline ? 1e11 : 0});
    const double cosine = std::cos(random.real(0, 3));
    const double sine = std::sqrt(1 - (cosine * cosine)) * random.pick({-1, 1});
    const double tilt = random.real(-0.02, 0.02);
    const double zoom = random.real(0.4, 0.55);
    const Tensor bins(Array(DType::kFloat32, {1}));
    const Tensor intrinsics(Array(DType::kFloat32, {1, 1, 3, 3}, {1266, 0, 816, 0, 1266, 491, 0, 0, 1}));
    const Tensor to_ego(
        Array(DType::kFloat64, {1, 1, 4, 4},
              {sine, tilt, cosine, origin + 1.7, -cosine, 0, sine, origin, 0, -1, tilt, 1.5, 0, 0, 0, 1}));
    const Tensor augmentation(
        Array(DType::kFloat64, {1, 1, 4, 4}, {zoom, tilt, 0, -32, -tilt, zoom, 0, -176, 0, 0, 1, 0, 0, 0, 0, 1}));
    const FrustumGeometry geometry{bins,
                                   intrinsics,
                                   to_ego,
                                   augmentation,
                                   std::nullopt,
                                   {256, 704},
                                   {origin - 51.2, origin - 51.2, -5, origin + 51.2, origin + 51.2, 3},
                                   {2, 256, 256},
                                   random.pick({Rounding::kFloor, Rounding::kTruncate})};
    const Rig rig(geometry, {1, 1, 1, 32, 88});
    const CameraFrustum<double> frustum = rig.frustum(0);
    const FilteredFrustum filtered(rig, frustum);
    for (int trial = 0; trial < 1000; ++trial) {
      const auto column = static_cast<int32_t>(random.integer(0, 87));
      const auto row = static_cast<int32_t>(random.integer(0, 31));
      double depth = random.real(1, 60);
      if (borderline) {
        const int64_t axis = random.integer(0, 2);
        const auto position = [&](double at) {
          const Point3<double> point = frustum.point(rig.u(column), rig.v(row), at);
          return frustum.axes[axis].position(axis == 0 ? point.x : axis == 1 ? point.y : point.z);
        };
        depth += (std::round(position(depth)) - position(depth)) * 64 / (position(64) - position(0));
        depth = nudged(random, random.one_in(50) ? random.pick({1e-44, -depth, random.hostile_value()}) : depth);
      }
      const int32_t exact = frustum.cell(rig.u(column), rig.v(row), depth);
      const std::optional<int32_t> cell = filtered.cell(column, row, static_cast<float>(depth));
      share.count(cell.has_value());
      EXPECT(cell.value_or(exact) == exact);
    }
  });
  return share;
}

TEST(filtered_frustums_agree_with_float64_on_borders) { sweep_frustums(true).expect_between(0.1, 0.9); }

TEST(filtered_frustums_settle_ordinary_points) { sweep_frustums(false).expect_between(0, 0.002); }

}  // namespace
}  // namespace driveops::testing
