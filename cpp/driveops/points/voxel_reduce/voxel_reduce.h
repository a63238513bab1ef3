#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/reduction.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct ReducedVoxels {
  TensorView features;  // [V, C], which is 0 for a voxel without points

  // int32, saved for the backward pass. kMax: [V, C], the argmax as a row, or -1. kMean: [V], the counts. kSum: [0].
  TensorView record;
};

// A scatter-reduce of the points' features into voxels. A maximum is NaN if one of its values is, and comes from the
// first point that has it.
//
//   features  [N, C] or [B, N, C]  floating point
//   indices   [N] or [B, N]        int32 or int64: each point's voxel. One outside 0 to V - 1 drops the point
ReducedVoxels voxel_reduce(Context& context, const TensorView& features, const TensorView& indices, int64_t num_voxels,
                           Reduction mode);

TensorView voxel_reduce_backward(Context& context, const TensorView& grad_output, const TensorView& indices,
                                 const TensorView& record, Reduction mode);

}  // namespace driveops
