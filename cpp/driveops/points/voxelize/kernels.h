// The kernels' arguments, and the arithmetic of cells that both devices share. A cell is a position in the grid, and a
// voxel is a cell with points.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/core/hash.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/voxelize/voxelize.h"

namespace driveops {

// A cell as one packed key: z, y and x in this many bits each.
inline constexpr int kCellBits = 21;
inline constexpr uint64_t kNoCell = ~uint64_t{0};

struct VoxelGrid {
  float origin[3];
  float voxel_size[3];
  float num_cells[3];

  // In cells from the grid's corner.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value along(int axis, Value position) const {
    return (position - LaneOf<Value>{origin[axis]}) / LaneOf<Value>{voxel_size[axis]};
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> contains(int axis, Value cells) const {
    return both(cells >= 0, cells < LaneOf<Value>{num_cells[axis]});
  }
};

DRIVEOPS_INLINE uint32_t cell_coordinate(uint64_t cell, int axis) {
  return static_cast<uint32_t>(cell >> (axis * kCellBits)) & ((1U << kCellBits) - 1);
}

DRIVEOPS_INLINE void write_coords(int64_t cloud, uint64_t cell, int32_t* coords) {
  const int32_t missing = cell == kNoCell ? -1 : 0;
  coords[0] = static_cast<int32_t>(cloud) | missing;
  for (int column = 1; column < 4; ++column)
    coords[column] = static_cast<int32_t>(cell_coordinate(cell, 3 - column)) | missing;
}

struct VoxelProblem {
  Clouds clouds;
  VoxelGrid grid;
  int64_t max_points;     // kUnlimited for `voxelize_dynamic`
  int64_t max_voxels;     // of a cloud
  int64_t padded_voxels;  // V, or kUnlimited if the data decides it

  [[nodiscard]] DRIVEOPS_INLINE bool is_dynamic() const { return max_points == kUnlimited; }
  [[nodiscard]] DRIVEOPS_HOST_INLINE int64_t row_bytes() const {
    return clouds.num_columns() * dtype_bytes(clouds.points.dtype);
  }

  // The upper bound of V without padding.
  [[nodiscard]] DRIVEOPS_HOST_INLINE int64_t most_voxels() const {
    const double num_cells = double{grid.num_cells[0]} * grid.num_cells[1] * grid.num_cells[2];
    const auto of_a_cloud = static_cast<int64_t>(std::min(num_cells, static_cast<double>(max_voxels)));
    return std::min(clouds.num_rows(), clouds.num_clouds() * of_a_cloud);
  }

  // A kernel gets results with `indices` alone, and calls this once it knows V.
  DRIVEOPS_HOST_INLINE void add_voxels(Context& context, int64_t num_voxels, Voxels& results) const {
    if (!is_dynamic())
      results.voxels =
          new_output(context, "voxels", clouds.points.dtype, {num_voxels, max_points, clouds.num_columns()});
    results.coords = new_output(context, "coords", DType::kInt32, {num_voxels, 4});
    results.num_points = new_output(context, "num_points", DType::kInt32, {num_voxels});
  }
};

DRIVEOPS_DECLARE_CPU_KERNELS(void voxelize_cpu(Context& context, const VoxelProblem& problem, Voxels& results);
                             void voxel_coords_cpu(Context& context, const Clouds& clouds, const VoxelGrid& grid,
                                                   int32_t* coords);)

DRIVEOPS_CUDA_LAUNCHER void voxelize_cuda(Context& context, const VoxelProblem& problem, Voxels& results);
DRIVEOPS_CUDA_LAUNCHER void voxel_coords_cuda(Context& context, const Clouds& clouds, const VoxelGrid& grid,
                                              int32_t* coords);

}  // namespace driveops
