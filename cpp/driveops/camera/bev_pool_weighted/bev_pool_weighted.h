#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// R points, in any order. Each names a row of feats, an element of depth and a cell, in int32 or int64.
struct WeightedPoolInputs {
  TensorView feats;          // [M, C]  floating point
  TensorView depth;          // [P]  floating point
  TensorView feat_index;     // [R]
  TensorView depth_index;    // [R]
  TensorView cell_index;     // [R]  ((b * D + d) * H + h) * W + w
  bool checks_cells = true;  // else a cell past the grid is dropped, as format 1 of stored graphs defines
};

// Sums each point's depth times its row into its cell: [B, C, D, H, W] for a `grid_size` of (B, D, H, W), contiguous,
// with the type of feats. On the CPU a cell sums its points in their order.
//
// A point whose cell is negative is dropped. For any other, an index outside feats, depth or the grid is an error;
// on CUDA its cell is NaN, or else the first, and it adds nothing to the gradients.
TensorView bev_pool_weighted(Context& context, const WeightedPoolInputs& inputs, const Dims& grid_size);

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct WeightedPoolGradients {
  TensorView feats;
  TensorView depth;
};

WeightedPoolGradients bev_pool_weighted_backward(Context& context, const TensorView& grad_output,
                                                 const WeightedPoolInputs& inputs, bool needs_feats, bool needs_depth);

}  // namespace driveops
