#include "driveops/points/voxelize/voxelize.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "driveops/points/voxelize/kernels.h"

namespace driveops {
namespace {

VoxelGrid checked_grid(const Context& context, const Checker& check, const VoxelInputs& inputs) {
  check_clouds(context, check, "points", "point_counts", inputs.clouds, "F");
  if (inputs.clouds.num_columns() < 3) {
    check.fail("points", "rows that start with x, y and z", inputs.clouds.points.sizes.to_string());
  }
  const auto is_positive = [](double size) { return size > 0 && std::isfinite(size); };
  if (inputs.voxel_size.size() != 3 || !std::ranges::all_of(inputs.voxel_size, is_positive)) {
    check.fail("voxel_size", "3 finite numbers above 0", numbers_text(inputs.voxel_size));
  }
  check.point_range(inputs.point_range);

  const auto in_float32 = [](double value) {
    constexpr double kMaxValue = std::numeric_limits<float>::max();
    return static_cast<float>(std::clamp(value, -kMaxValue, kMaxValue));
  };
  VoxelGrid grid{};
  for (int axis = 0; axis < 3; ++axis) {
    grid.origin[axis] = in_float32(inputs.point_range[axis]);
    grid.voxel_size[axis] = in_float32(inputs.voxel_size[axis]);
    const float num_cells = std::round(grid.along(axis, in_float32(inputs.point_range[axis + 3])));
    if (std::isnan(num_cells) || num_cells < 1 || num_cells > 1 << kCellBits) {
      check.fail("voxel_size", "such that point_range has from 1 to 2^21 cells along each axis",
                 number_text(num_cells) + " along " + "xyz"[axis]);
    }
    grid.num_cells[axis] = num_cells;
  }
  return grid;
}

Voxels run(Context& context, const Checker& check, const VoxelInputs& inputs, int64_t max_points,
           const VoxelCount& count) {
  const VoxelGrid grid = checked_grid(context, check, inputs);
  const Clouds& clouds = inputs.clouds;
  const bool is_limited = count.max_voxels != kUnlimited;
  if (is_limited) check.integer("max_voxels", count.max_voxels, 0);
  const int64_t max_voxels = is_limited ? std::min(count.max_voxels, kMaxRows + 1) : kMaxRows;
  const int64_t capacity = count.padded && is_limited ? clouds.num_clouds() * max_voxels : clouds.num_rows();
  if (capacity > kMaxRows) check.fail("max_voxels", "under 2^31 - 1 for all clouds", std::to_string(count.max_voxels));
  check.addressable("max_points", {capacity, max_points, clouds.num_columns()});

  const VoxelProblem problem{clouds, grid, max_points, max_voxels, count.padded ? capacity : kUnlimited};
  Voxels results;
  results.indices = new_output(context, "indices", DType::kInt64, clouds.sizes_per_row());
  DRIVEOPS_KERNEL(context, voxelize)(context, problem, results);
  return results;
}

}  // namespace

Voxels voxelize(Context& context, const VoxelInputs& inputs, int64_t max_points, const VoxelCount& count) {
  const Checker check("voxelize");
  check.integer("max_points", max_points, 1, kMaxRows);
  return run(context, check, inputs, max_points, count);
}

Voxels voxelize_dynamic(Context& context, const VoxelInputs& inputs, const VoxelCount& count) {
  return run(context, Checker("voxelize_dynamic"), inputs, kUnlimited, count);
}

TensorView voxel_coords(Context& context, const VoxelInputs& inputs) {
  const VoxelGrid grid = checked_grid(context, Checker("voxel_coords"), inputs);
  const TensorView coords = new_output(context, DType::kInt32, inputs.clouds.sizes_per_row(4));
  if (coords.numel() > 0) DRIVEOPS_KERNEL(context, voxel_coords)(context, inputs.clouds, grid, coords.as<int32_t>());
  return coords;
}

}  // namespace driveops
