// The floating-point filter of the point-in-box test, for float32 or half inputs: it decides in float32 where an error
// bound shows that float64 would agree. Only a point near a face, or near a border of cells, falls back: 0.01% of those
// within a box's AABB in tests/cpp/point_filters_test.cpp.
#pragma once

#include <cmath>
#include <optional>

#include "driveops/boxes/oriented_box.h"

namespace driveops {

struct FilteredOrientedBox : OrientedBox {
  BoxFrame<float> rounded;  // exact but for its angle. Its centre is NaN if float32 cannot hold the box

  DRIVEOPS_INLINE static FilteredOrientedBox of(const double (&box)[kColumns]) {
    return from_exact(OrientedBox::of(box));
  }

  DRIVEOPS_INLINE static FilteredOrientedBox from_exact(const OrientedBox& exact) {
    FilteredOrientedBox obb{exact, {}};
    bool in_range = static_cast<float>(exact.centre[2]) == exact.centre[2];
    for (const double half : obb.half_sizes) in_range = in_range && is_within(half, 0x1p-60, 0x1p60);
    for (int axis = 0; axis < 3; ++axis) {
      obb.rounded.centre[axis] = in_range ? static_cast<float>(obb.centre[axis]) : kNaN<float>;
      obb.rounded.half_sizes[axis] = static_cast<float>(obb.half_sizes[axis]);
    }
    obb.rounded.cosine = static_cast<float>(obb.cosine);
    obb.rounded.sine = static_cast<float>(obb.sine);
    return obb;
  }

  // 16 roundoffs of the largest distance of an inside point from the centre. `rounded.local` is within 4 of them: of
  // the offset, the angle, the product and the sum. The rest is for finding a cell.
  [[nodiscard]] DRIVEOPS_INLINE LocalPoint<float> margins() const {
    const float horizontal = (rounded.half_sizes[0] + rounded.half_sizes[1]) * 0x1p-20F;
    return {horizontal, horizontal, rounded.half_sizes[2] * 0x1p-20F};
  }

  // For a point from `rounded.local`. Returns nullopt if it needs float64, as any point on a face does.
  [[nodiscard]] DRIVEOPS_INLINE std::optional<bool> filtered_contains(const LocalPoint<float>& point) const {
    const LocalPoint<float> margin = margins();
    const float along = std::abs(point.along) - rounded.half_sizes[0];
    const float across = std::abs(point.across) - rounded.half_sizes[1];
    const float up = std::abs(point.up) - rounded.half_sizes[2];
    if (along > margin.along || across > margin.across || up > margin.up) return false;
    if (along < -margin.along && across < -margin.across && up < -margin.up) return true;
    return std::nullopt;
  }
};

}  // namespace driveops
