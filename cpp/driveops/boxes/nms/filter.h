// The floating-point filter of NMS: it decides suppression in float32 where an error bound shows that float64 would
// agree. Only an IoU near the threshold falls back: 0.01% of close pairs of cars in tests/cpp/overlap_filters_test.cpp.
#pragma once

#include <limits>
#include <optional>

#include "driveops/boxes/filtered_shape.h"
#include "driveops/boxes/overlap_error.h"

namespace driveops {

// An IoU is above t where the overlap is above t / (1 + t) of the two sizes' sum. That product is within 4 roundoffs.
class SuppressionFilter {
 public:
  explicit SuppressionFilter(double threshold)
      : overlap_fraction_(static_cast<float>(minimum(threshold, 2.0) / (1 + minimum(threshold, 2.0)))) {}

  // False only if the float64 test is. `max_overlap` is at worst 3 roundoffs too small, or has underflowed.
  [[nodiscard]] DRIVEOPS_INLINE bool may_suppress(const Bounds<float>& kept, const Bounds<float>& box) const {
    const float sizes = kept.size + box.size;
    const float max_overlap = minimum(kept.intersection_area(box), minimum(kept.size, box.size));
    const bool is_below_threshold =
        max_overlap + std::fma(sizes, 0x1p-20F, std::numeric_limits<float>::min()) < overlap_fraction_ * sizes;
    return !is_below_threshold;
  }

  // Returns nullopt if it needs float64.
  template <class Shape>
  [[nodiscard]] DRIVEOPS_INLINE std::optional<bool> suppresses(const Filtered<Shape, float>& kept,
                                                               const Filtered<Shape, float>& box) const {
    const float unit = maximum(kept.unit, box.unit);
    if (!kept.fits(unit) || !box.fits(unit)) return std::nullopt;
    const auto first = kept.in_unit(unit);
    const auto second = box.in_unit(unit);
    const float needed = overlap_fraction_ * (first.bounds.size + second.bounds.size);
    const float excess = first.overlap(second) - needed;
    if (std::abs(excess) > (overlap_error(first, second) + (8 * needed)) * kRoundoff<float>) return excess > 0;
    if (are_separated(first, second)) return false;
    return std::nullopt;
  }

 private:
  float overlap_fraction_;
};

}  // namespace driveops
