// Which points lie in which boxes. For all three operators:
//
//   points  [B, N, 3]  floating point
//   boxes   [B, M, 7]  floating point: x, y, z of the centre, length, width, height, angle from +x towards +y
//
// A point on a face is inside. A box with a side of 0 or less, or that is not finite, holds nothing.
// With `from_bottom`, as in mmcv and mx_driving, z is the bottom face, and a height of 0 holds the points at that z.
#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// [B, N] int64: the first box that holds each point, or -1.
TensorView points_in_boxes(Context& context, const TensorView& points, const TensorView& boxes,
                           bool from_bottom = false);

// [B, N, M] bool.
TensorView points_in_boxes_mask(Context& context, const TensorView& points, const TensorView& boxes,
                                bool from_bottom = false);

// [B, M, num_samples] int64: the first points of each box, over again if it has fewer, or -1 if it has none.
TensorView sample_points_in_boxes(Context& context, const TensorView& points, const TensorView& boxes,
                                  int64_t num_samples, bool from_bottom = false);

}  // namespace driveops
