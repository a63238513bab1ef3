// What the checks hand to the kernels, and the two rules that those share: the order of scores, and suppression.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "driveops/boxes/nms/nms.h"
#include "driveops/boxes/shapes.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct NmsProblem {
  TensorView boxes;
  TensorView scores;
  TensorView labels;  // of rank 0 if there are none
  NmsShape shape;
  double iou_threshold;
  int64_t most_kept;

  [[nodiscard]] DRIVEOPS_INLINE bool has_labels() const { return labels.sizes.rank() == 1; }
};

// Calls `body.template operator()<Shape>()` with the template of this shape.
template <class Body>
DRIVEOPS_HOST_INLINE void dispatch_shape(NmsShape shape, const Body& body) {
  if (shape == NmsShape::kRotated) return body.template operator()<RotatedBox>();
  if (shape == NmsShape::kFromAbove) return body.template operator()<BoxFromAbove>();
  return body.template operator()<AxisAlignedBox>();
}

// An unsigned integer that rises as the score falls. The two zeros are equal, and NaN is last.
template <class Key, class Real>
DRIVEOPS_INLINE Key rank_key(Real score) {
  constexpr Key kSign = Key{1} << ((8 * sizeof(Key)) - 1);
  const auto bits = std::bit_cast<Key>(score == 0 ? Real{0} : score);
  return score >= 0 ? ~bits ^ kSign : score < 0 ? bits : ~Key{0};
}

// False only if `suppresses` is, at a fraction of its cost.
template <class Value>
DRIVEOPS_INLINE ConditionOf<Value> may_suppress(const Bounds<Value>& kept, const Bounds<Value>& box, double threshold) {
  const Value most = minimum(kept.common_area(box), minimum(kept.size, box.size));
  return most * (1 + kRoundingShare) > threshold * (kept.size + box.size - most);
}

template <class Shape>
DRIVEOPS_INLINE auto suppresses(const Shape& kept, const Shape& box, double threshold) {
  const auto overlap = bounded_overlap(kept, box);
  return overlap / union_of(kept.bounds, box.bounds, overlap) > threshold;
}

DRIVEOPS_DECLARE_CPU_KERNELS(void nms_cpu(Context& context, const NmsProblem& problem, const TensorView& kept);)

DRIVEOPS_CUDA_LAUNCHER void nms_cuda(Context& context, const NmsProblem& problem, const TensorView& kept);

}  // namespace driveops
