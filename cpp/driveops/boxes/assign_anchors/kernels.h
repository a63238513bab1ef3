// The kernels' arguments, and the geometry and rules that both devices share.
//
// Ties decide which anchors a box forces. So every step here is one float32 operation, in the order in which
// mmdetection3d and OpenPCDet take them, and both passes over the pairs get the same bits.
#pragma once

#include <cstdint>
#include <numbers>

#include "driveops/boxes/assign_anchors/assign_anchors.h"
#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"

namespace driveops {

struct ClassRules {
  int num_classes = 0;
  bool steal = false;
  float positive_iou[kMaxAnchorClasses] = {};
  float negative_iou[kMaxAnchorClasses] = {};
  float min_iou[kMaxAnchorClasses] = {};
};

// Seen from above, in one float or a vector of them. The default overlaps nothing.
template <class Value>
struct AlignedRectangle {
  Value left = splat<Value>(kInf<float>);
  Value bottom = splat<Value>(kInf<float>);
  Value right = splat<Value>(-kInf<float>);
  Value top = splat<Value>(-kInf<float>);
};

template <class Value>
DRIVEOPS_INLINE Value area_of(const AlignedRectangle<Value>& rectangle) {
  return (rectangle.right - rectangle.left) * (rectangle.top - rectangle.bottom);
}

template <class Value>
DRIVEOPS_INLINE AlignedRectangle<Value> intersection_of(const AlignedRectangle<Value>& first,
                                                        const AlignedRectangle<Value>& second) {
  return {maximum(first.left, second.left), maximum(first.bottom, second.bottom), minimum(first.right, second.right),
          minimum(first.top, second.top)};
}

template <class Value>
DRIVEOPS_INLINE ConditionOf<Value> has_area(const AlignedRectangle<Value>& rectangle) {
  return both(rectangle.left < rectangle.right, rectangle.bottom < rectangle.top);
}

// The box, turned to the nearest multiple of 90 degrees.
template <class Value>
DRIVEOPS_INLINE AlignedRectangle<Value> nearest_rectangle(Value x, Value y, Value length, Value width, Value angle) {
  constexpr float kHalfTurn = std::numbers::pi_v<float>;
  const Value tilt = magnitude(angle - (round_down((angle / kHalfTurn) + 0.5F) * kHalfTurn));
  const auto across = tilt > kHalfTurn / 4;
  const Value half_x = (across ? width : length) / 2;
  const Value half_y = (across ? length : width) / 2;
  const AlignedRectangle<Value> found{x - half_x, y - half_y, x + half_x, y + half_y};
  const AlignedRectangle<Value> none;
  const auto usable = both(has_area(found), both(area_of(found) < kInf<float>, tilt < kInf<float>));
  return {usable ? found.left : none.left, usable ? found.bottom : none.bottom, usable ? found.right : none.right,
          usable ? found.top : none.top};
}

// For rectangles whose intersection has an area.
template <class Value>
DRIVEOPS_INLINE Value aligned_iou(const AlignedRectangle<Value>& first, const AlignedRectangle<Value>& second) {
  const Value shared = area_of(intersection_of(first, second));
  return shared / maximum((area_of(first) + area_of(second)) - shared, splat<Value>(1e-6F));
}

struct AnchorJob {
  static constexpr int kEveryClass = -1;
  static constexpr int kNoClass = -2;

  [[nodiscard]] DRIVEOPS_INLINE int64_t anchor_class(int64_t anchor) const {
    return anchor_classes.array.data == nullptr ? 0 : anchor_classes.integer_at(anchor);
  }

  // The class of the anchors that a box meets.
  [[nodiscard]] DRIVEOPS_INLINE int box_class(int64_t sample, int64_t box) const {
    if (box_classes.array.data == nullptr) return kEveryClass;
    const int64_t found = box_classes.integer_at(sample, box);
    return in_range(found, rules.num_classes) ? static_cast<int>(found) : kNoClass;
  }

  template <int kRank, class... Indices>
  [[nodiscard]] DRIVEOPS_INLINE static AlignedRectangle<float> rectangle(const AnyTensor<kRank>& rows, Indices... row) {
    return nearest_rectangle(rows.template real_at<float>(row..., 0), rows.template real_at<float>(row..., 1),
                             rows.template real_at<float>(row..., 3), rows.template real_at<float>(row..., 4),
                             rows.template real_at<float>(row..., 6));
  }

  // The table of each box's best IoU has an entry for each class of anchors that the box meets.
  [[nodiscard]] DRIVEOPS_INLINE int64_t peaks_per_box() const {
    return box_classes.array.data == nullptr ? rules.num_classes : 1;
  }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_peaks() const { return batch_size * num_boxes * peaks_per_box(); }
  [[nodiscard]] DRIVEOPS_INLINE int64_t peak_index(int64_t sample, int64_t box, int anchor_class) const {
    return (((sample * num_boxes) + box) * peaks_per_box()) + (box_classes.array.data == nullptr ? anchor_class : 0);
  }

  AnyTensor<2> anchors;
  AnyTensor<3> boxes;
  AnyTensor<1> anchor_classes;
  AnyTensor<2> box_classes;
  int64_t num_anchors;
  int64_t batch_size;
  int64_t num_boxes;
  ClassRules rules;
};

// What an anchor learns from the boxes that overlap it, which it meets in ascending order.
struct AnchorVerdict {
  // `peak` is the box's best IoU with any anchor of this class.
  DRIVEOPS_INLINE void meet(int32_t box, float iou, float peak, float min_iou) {
    if (iou > best_iou) {
      best_iou = iou;
      best_box = box;
    }
    if (iou == peak && iou >= min_iou && iou > 0) forcing_box = box;
  }

  [[nodiscard]] DRIVEOPS_INLINE int64_t match(const ClassRules& rules, int anchor_class) const {
    if (forcing_box >= 0) return rules.steal ? forcing_box : best_box;
    if (best_iou >= rules.positive_iou[anchor_class]) return best_box;
    return best_iou < rules.negative_iou[anchor_class] ? kBackgroundAnchor : kIgnoredAnchor;
  }

  float best_iou = 0;
  int32_t best_box = -1;
  int32_t forcing_box = -1;
};

[[noreturn]] void refuse_anchor_class(int64_t found, int num_classes);

DRIVEOPS_DECLARE_CPU_KERNELS(void assign_anchors_cpu(Context& context, const AnchorJob& job, int64_t* matches);)

DRIVEOPS_CUDA_LAUNCHER void assign_anchors_cuda(Context& context, const AnchorJob& job, int64_t* matches);

}  // namespace driveops
