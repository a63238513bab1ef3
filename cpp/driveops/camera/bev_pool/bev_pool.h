#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Sums rows of features into the cells of a grid.
//
//   feats      [N, C]  floating point
//   coords     [N, 4]  int32 or int64: h, w, d, b of each row, in any order
//   grid_size  (B, D, H, W)
//   result     [B, C, D, H, W]  contiguous, with the type of feats
//
// A row outside the grid on any axis is dropped. A cell sums its rows in float32 or more; on the CPU, in their order.
TensorView bev_pool(Context& context, const TensorView& feats, const TensorView& coords, const Dims& grid_size);

// The gradient for feats, [N, C], from that for the result. A dropped row gets 0.
TensorView bev_pool_backward(Context& context, const TensorView& grad_output, const TensorView& coords);

}  // namespace driveops
