#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct NmsCircleOptions {
  double radius = 0;                // finite and at least 0
  std::optional<TensorView> radii;  // [L] floating point: that of each label, in place of `radius`
  int64_t max_count = kUnlimited;   // for each sample
  bool padded = false;              // whether the result is `max_count` long even with fewer centres
};

// Greedy non-maximum suppression by distance: visits a sample's centres by descending score, and keeps each unless a
// kept one with its label is at most the radius away. Squared distances are in float32, unless the centres are float64.
//
//   centers  [N, 2] or [B, N, 2]  floating point, under 2^29 in all
//   scores   [N] or [B, N]  floating point. Of equal ones the lower index comes first, and NaN comes last
//   labels   [N] or [B, N]  int32 or int64, or none for one class
//   result   [K] or [B, K]  int64: the indices of the kept centres in that order, and then -1. K is `max_count` if that
//            is under N or `padded` is set, and otherwise N. A batch needs `padded`
//
// A centre that is not finite is near nothing, and so is kept. A label that has no valid entry in `radii` is an error
// on the CPU. On CUDA its centres are all kept.
TensorView nms_circle(Context& context, const TensorView& centers, const TensorView& scores,
                      const std::optional<TensorView>& labels, const NmsCircleOptions& options);

}  // namespace driveops
