// The kernels' arguments, and what both devices share: the suppression test.
#pragma once

#include <cmath>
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
  int64_t max_kept;

  [[nodiscard]] DRIVEOPS_INLINE bool has_labels() const { return labels.sizes.rank() == 1; }

  // No IoU is above 1.
  [[nodiscard]] DRIVEOPS_INLINE bool keeps_all() const { return iou_threshold >= 1; }
};

// Calls `body.template operator()<Shape>()` with the template of this shape.
template <class Body>
DRIVEOPS_HOST_INLINE void dispatch_shape(NmsShape shape, const Body& body) {
  if (shape == NmsShape::kRotated) return body.template operator()<RotatedBox>();
  if (shape == NmsShape::kFromAbove) return body.template operator()<BevBox>();
  return body.template operator()<AxisAlignedBox>();
}

// A box's core is its AABB, shrunk about its centre by this factor. Boxes whose cores do not intersect have an IoU of
// at most t: a box is point-symmetric about its centre, so for t > 1/2 its IoU with another exceeds t only if the
// centres are nearer, along each axis, than 1 / t - 1 times either box's half extent. The last term is for rounding.
DRIVEOPS_INLINE double core_scale(double threshold) {
  return threshold > 0.5 ? ((1 - minimum(threshold, 1.0)) / (2 * threshold)) + 0x1p-20 : 1;
}

template <class Shape>
DRIVEOPS_INLINE Bounds<double> core_of(const Shape& box, double shrink) {
  if (shrink == 1) return box.bounds;
  const auto side = [shrink](double centre, double outer) { return centre + (shrink * (outer - centre)); };
  return {side(box.x, box.bounds.left), side(box.x, box.bounds.right), side(box.y, box.bounds.bottom),
          side(box.y, box.bounds.top), box.bounds.size};
}

// The same test on AABBs alone, whose sides may have been rounded outwards. False only if the cores are disjoint.
template <class Real>
DRIVEOPS_INLINE bool cores_may_intersect(const Bounds<Real>& first, const Bounds<Real>& second, Real shrink) {
  const auto are_separated = [shrink](Real low, Real high, Real other_low, Real other_high) {
    const Real scale = (std::abs(low) + std::abs(high)) + (std::abs(other_low) + std::abs(other_high));
    const Real rounding = (scale * 8 * std::numeric_limits<Real>::epsilon()) + std::numeric_limits<Real>::min();
    return std::abs((low - other_low) + (high - other_high)) >
           (shrink * ((high - low) + (other_high - other_low))) + rounding;
  };
  return !either(are_separated(first.left, first.right, second.left, second.right),
                 are_separated(first.bottom, first.top, second.bottom, second.top));
}

// A cheap upper bound on the IoU, from the AABBs. False only if `suppresses` is.
template <class Value>
DRIVEOPS_INLINE ConditionOf<Value> may_suppress(const Bounds<Value>& kept, const Bounds<Value>& box, double threshold) {
  const Value max_overlap = minimum(kept.intersection_area(box), minimum(kept.size, box.size));
  return max_overlap * (1 + kRelativeRounding) > threshold * (kept.size + box.size - max_overlap);
}

template <class Shape>
DRIVEOPS_INLINE auto suppresses(const Shape& kept, const Shape& box, double threshold) {
  const auto overlap = clamped_overlap(kept, box);
  return overlap / union_of(kept.bounds, box.bounds, overlap) > threshold;
}

DRIVEOPS_DECLARE_CPU_KERNELS(void nms_cpu(Context& context, const NmsProblem& problem, const TensorView& kept);)

DRIVEOPS_CUDA_LAUNCHER void nms_cuda(Context& context, const NmsProblem& problem, const TensorView& kept);

}  // namespace driveops
