// Suppression decided in float32, where that is sure to agree with float64.
#pragma once

#include <limits>
#include <optional>

#include "driveops/boxes/filtered_shape.h"
#include "driveops/boxes/overlap_error.h"

namespace driveops {

// An IoU is above t where the overlap is above t / (1 + t) of the two sizes' sum. That product is within 4 roundings.
class SuppressionFilter {
 public:
  explicit SuppressionFilter(double threshold)
      : share_(static_cast<float>(minimum(threshold, 2.0) / (1 + minimum(threshold, 2.0)))) {}

  // False only if it is for the bounds in float64. `most` is at worst 3 roundings too small, or has underflowed.
  [[nodiscard]] DRIVEOPS_INLINE bool may_suppress(const Bounds<float>& kept, const Bounds<float>& box) const {
    const float sizes = kept.size + box.size;
    const float most = minimum(kept.common_area(box), minimum(kept.size, box.size));
    const bool falls_short = most + std::fma(sizes, 0x1p-20F, std::numeric_limits<float>::min()) < share_ * sizes;
    return !falls_short;
  }

  // None if it takes float64.
  template <class Shape>
  [[nodiscard]] DRIVEOPS_INLINE std::optional<bool> suppresses(const Filtered<Shape, float>& kept,
                                                               const Filtered<Shape, float>& box) const {
    const float unit = maximum(kept.unit, box.unit);
    if (!kept.fits(unit) || !box.fits(unit)) return std::nullopt;
    const auto first = kept.in_unit(unit);
    const auto second = box.in_unit(unit);
    const float needed = share_ * (first.bounds.size + second.bounds.size);
    const float excess = first.overlap(second) - needed;
    if (std::abs(excess) > (overlap_error(first, second) + (8 * needed)) * kRoundoff<float>) return excess > 0;
    if (are_apart(first, second)) return false;
    return std::nullopt;
  }

 private:
  float share_;
};

}  // namespace driveops
