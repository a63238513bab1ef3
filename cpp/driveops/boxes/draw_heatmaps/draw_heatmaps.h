#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Class heat maps: in each cell, the maximum of Gaussians that are exactly 1 at their centres.
//
//   cells     [B, N, 2]  int32 or int64: column and row. They may be off the map
//   radii     [B, N]     int32 or int64, in cells. A negative one is skipped
//   labels    [B, N]     int32 or int64. One outside 0 to num_classes - 1 is skipped
//   map_size  (H, W)     each at most 2^24
//   result    [B, num_classes, H, W]  float32
//
// A Gaussian covers a square of 2 * radius + 1 cells a side, and its standard deviation is a sixth of that.
TensorView draw_heatmaps(Context& context, const TensorView& cells, const TensorView& radii, const TensorView& labels,
                         int64_t num_classes, const Dims& map_size);

}  // namespace driveops
