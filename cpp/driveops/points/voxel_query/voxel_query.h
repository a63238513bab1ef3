// Voxel R-CNN's voxel query: a ball query that looks only at a window of voxels around each query's own.
#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct VoxelQueryInputs {
  TensorView points;        // [N, 3], floating point
  TensorView queries;       // [M, 3], floating point
  TensorView query_coords;  // [M, 4], int32 or int64: batch or -1, and z, y and x, which may be outside the grid
  TensorView index_grid;    // [B, Z, Y, X], int32 or int64: each voxel's row of `points`, or a negative number
};

// [M, num_samples] int64: the first points at no more than `radius`, of the voxels within `query_range` steps along z,
// y and x. Voxels are visited with z slowest and x fastest. The first point found fills the remaining slots, and a
// query without any is all -1. Distances are those of `knn`.
//
// Any other batch is an error, and so is a row past the last if a query comes to it with slots left. On CUDA the
// remaining slots of that query are -1.
TensorView voxel_query(Context& context, const VoxelQueryInputs& inputs, const Dims& query_range, double radius,
                       int64_t num_samples);

}  // namespace driveops
