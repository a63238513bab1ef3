#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

enum class NmsShape : uint8_t {
  kAxisAligned,  // x, y of the centre, width, height
  kRotated,      // those, and the angle in radians from +x towards +y
  kFromAbove,    // x, y, z, length, width, height, angle, of which z and the height play no part
};

// The name of the operator for that shape.
const char* name_of(NmsShape shape);

struct NmsOptions {
  NmsShape shape = NmsShape::kRotated;
  double iou_threshold = 0.5;  // at least 0
  int64_t max_count = kUnlimited;
  bool padded = false;  // whether the result is `max_count` long even with fewer boxes
};

// Greedy non-maximum suppression: visits boxes by descending score, and keeps each unless a kept one with its label has
// an IoU with it above the threshold.
//
//   boxes   [N, columns]  floating point
//   scores  [N]  floating point. Of equal ones the lower index comes first, and NaN comes last
//   labels  [N]  int32 or int64, or none for one class
//   result  int64: the indices of the kept boxes in that order, and then -1. It is `max_count` long if that is
//           under N or `padded` is set, and otherwise N
//
// A box that is empty or not finite overlaps nothing, and so is kept.
TensorView nms(Context& context, const TensorView& boxes, const TensorView& scores,
               const std::optional<TensorView>& labels, const NmsOptions& options);

}  // namespace driveops
