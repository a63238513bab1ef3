#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

inline constexpr int64_t kBackgroundAnchor = -1;
inline constexpr int64_t kIgnoredAnchor = -2;
inline constexpr int kMaxAnchorClasses = 64;

struct AnchorAssignmentInputs {
  TensorView anchors;                        // [A, 7] floating point: x, y, z, length, width, height, angle
  TensorView boxes;                          // [B, M, 7] floating point, M < 2^31
  std::optional<TensorView> anchor_classes;  // [A] int32 or int64, from 0 to K - 1. Without it, all are 0
  std::optional<TensorView> box_classes;     // [B, M] int32 or int64. With it, a box meets only anchors of its class
};

// Each list has a number for each of the K classes.
struct AnchorAssignmentRules {
  std::span<const double> positive_iou;  // above 0. From it on, an anchor takes its best box
  std::span<const double> negative_iou;  // above 0. Below it, an anchor without a box is background, and not ignored
  std::span<const double> min_iou;       // from it on, a box forces its best anchors of the class
  bool steal = false;                    // whether a forced anchor takes the last box that forces it, or its own best
};

// Each anchor's box, by the float32 IoU of the nearest axis-aligned rectangles seen from above.
//
//   result  [B, A]  int64: an index into the sample's boxes, kBackgroundAnchor or kIgnoredAnchor
//
// A rectangle that is empty or not finite overlaps nothing. An anchor's class outside 0 to K - 1 is an error on the
// CPU, and gives kIgnoredAnchor on CUDA.
TensorView assign_anchors(Context& context, const AnchorAssignmentInputs& inputs, const AnchorAssignmentRules& rules);

}  // namespace driveops
