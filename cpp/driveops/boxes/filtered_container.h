// A Container of float32 or half columns that places such points in float32, where that is sure to agree with float64.
#pragma once

#include <cmath>
#include <optional>

#include "driveops/boxes/container.h"

namespace driveops {

struct FilteredContainer : Container {
  BoxFrame<float> rounded;  // exact but for its angle. Its centre is NaN if float32 cannot hold the box

  DRIVEOPS_INLINE static FilteredContainer of(const double (&box)[kColumns]) { return around(Container::of(box)); }

  DRIVEOPS_INLINE static FilteredContainer around(const Container& exact) {
    FilteredContainer container{exact, {}};
    bool in_range = static_cast<float>(exact.centre[2]) == exact.centre[2];
    for (const double half : container.half_sizes) in_range = in_range && is_within(half, 0x1p-60, 0x1p60);
    for (int axis = 0; axis < 3; ++axis) {
      container.rounded.centre[axis] = in_range ? static_cast<float>(container.centre[axis]) : kNotANumber<float>;
      container.rounded.half_sizes[axis] = static_cast<float>(container.half_sizes[axis]);
    }
    container.rounded.cosine = static_cast<float>(container.cosine);
    container.rounded.sine = static_cast<float>(container.sine);
    return container;
  }

  // 16 roundings of the furthest that a point within can be from the centre. `rounded.local` is within 4 of them: of
  // the offset, the angle, the product and the sum. The rest is for finding a cell.
  [[nodiscard]] DRIVEOPS_INLINE LocalPoint<float> margins() const {
    const float flat = (rounded.half_sizes[0] + rounded.half_sizes[1]) * 0x1p-20F;
    return {flat, flat, rounded.half_sizes[2] * 0x1p-20F};
  }

  // For a point of `rounded.local`. None if it takes float64, as any on a face does.
  [[nodiscard]] DRIVEOPS_INLINE std::optional<bool> filtered_holds(const LocalPoint<float>& point) const {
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
