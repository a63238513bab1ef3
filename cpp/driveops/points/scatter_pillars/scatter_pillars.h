#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Copies each pillar's features to its cell of a canvas of zeros.
//
//   features   [N, C]  floating point. N is under 2^31
//   coords     [N, 4]  int32 or int64: cloud, z, y, x, of which z is not read
//   grid_size  (B, H, W)
//   result     [B, C, H, W]  dense in `layout`, with the type of features
//
// A row outside the grid is dropped. Of the rows of one cell, the last wins.
TensorView scatter_pillars(Context& context, const TensorView& features, const TensorView& coords,
                           const Dims& grid_size, Layout layout = Layout::kContiguous);

// The gradient for features, [N, C], from that for the result. A row that is not in the result gets 0.
TensorView scatter_pillars_backward(Context& context, const TensorView& grad_output, const TensorView& coords);

}  // namespace driveops
