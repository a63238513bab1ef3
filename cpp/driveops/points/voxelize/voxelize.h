// Hard and dynamic voxelization. Along each axis the grid has std::round((max - min) / size) cells, and a point is in
// cell floor((position - min) / size). Sizes and range are rounded to float32, and so is each step unless the points
// are float64: a reciprocal or more precision would move points that trained models have seen elsewhere. A point
// outside the cells, or not finite, is in no voxel.
//
// `coords` are int32 rows of cloud, z, y, x. Voxels are numbered cloud by cloud, in the order of their first points.
#pragma once

#include <cstdint>
#include <vector>

#include "driveops/core/context.h"
#include "driveops/points/clouds.h"

namespace driveops {

struct VoxelInputs {
  Clouds clouds;                    // with 3 columns or more
  std::vector<double> voxel_size;   // x, y, z
  std::vector<double> point_range;  // the minimum x, y and z, and then the maximum
};

struct VoxelCount {
  // Of each cloud. Later voxels are dropped, while later points still join the earlier ones.
  int64_t max_voxels = kUnlimited;

  // Whether V is `max_voxels` for each cloud, or else one for each point. The voxels past the last hold no points, and
  // have coords of -1. Otherwise a call on CUDA synchronizes for the count, and a plan's V is the least of the
  // points, the cells and `max_voxels`.
  bool padded = false;
};

struct Voxels {
  TensorView indices;     // [N] or [B, N] int64, or -1: each point's voxel, or its row among the V * max_points
  TensorView voxels;      // [V, max_points, columns]: each voxel's first points, then zeros. Not of `voxelize_dynamic`
  TensorView coords;      // [V, 4]
  TensorView num_points;  // [V] int32: how many it keeps
};

Voxels voxelize(Context& context, const VoxelInputs& inputs, int64_t max_points, const VoxelCount& count);

// Keeps all points of a voxel, and copies none.
Voxels voxelize_dynamic(Context& context, const VoxelInputs& inputs, const VoxelCount& count);

// [N, 4] or [B, N, 4]: the coords of each point's voxel, or four times -1.
TensorView voxel_coords(Context& context, const VoxelInputs& inputs);

}  // namespace driveops
