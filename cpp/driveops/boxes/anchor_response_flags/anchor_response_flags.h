#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Flags the anchors of each cell that holds the centre of a box.
//
//   boxes         [N, 4]  floating point: x1, y1, x2, y2 in pixels
//   featmap_size  (H, W)  cells
//   stride        (x, y)  pixels per cell, each at least 1
//   result        [H * W * num_base_anchors]  uint8, 0 or 1, anchors innermost
//
// A centre on a cell's border belongs to the higher cell. One that is off the map or NaN sets no flag.
TensorView anchor_response_flags(Context& context, const TensorView& boxes, const Dims& featmap_size,
                                 const Dims& stride, int64_t num_base_anchors);

}  // namespace driveops
