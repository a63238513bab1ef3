// A point's cell in float32, where that is sure to agree with float64.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/boxes/filtered_container.h"
#include "driveops/boxes/roi_aware_pool_3d/kernels.h"

namespace driveops {

inline constexpr int32_t kOutsideBox = -1;

// Float32 must hold their numbers.
inline constexpr int64_t kMostFilteredCells = int64_t{1} << 24;

// kOutsideBox outside the box, or none if it takes float64. Moving a point by the margins rounds once more, and cell_of
// three times a whole side: 11 of their 16 roundings. The cell rises with each coordinate.
DRIVEOPS_INLINE std::optional<int32_t> filtered_cell(const BoxCells& cells, const FilteredContainer& box, float x,
                                                     float y, float z) {
  const LocalPoint<float> point = box.rounded.local(x, y, z);
  const std::optional<bool> holds = box.filtered_holds(point);
  if (!holds.has_value()) return std::nullopt;
  if (!*holds) return kOutsideBox;
  const LocalPoint<float> margin = box.margins();
  const auto moved = [&](float sign) {
    return cells.cell_of(box.rounded, {point.along + (sign * margin.along), point.across + (sign * margin.across),
                                       point.up + (sign * margin.up)});
  };
  const int32_t lowest = moved(-1);
  if (lowest != moved(1)) return std::nullopt;
  return lowest;
}

}  // namespace driveops
