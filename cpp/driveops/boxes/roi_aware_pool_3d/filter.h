// The floating-point filter of a point's cell: float32 decides where an error bound shows that float64 would agree.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/boxes/filtered_oriented_box.h"
#include "driveops/boxes/roi_aware_pool_3d/kernels.h"

namespace driveops {

inline constexpr int32_t kOutsideBox = -1;

// Float32 must represent the cells' indices exactly.
inline constexpr int64_t kMaxFilteredCells = int64_t{1} << 24;

// Returns kOutsideBox outside the box, or nullopt if it needs float64. Moving a point by the margins rounds once more,
// and cell_of three times a whole side: 11 of their 16 roundoffs. The cell's index is monotonic in each coordinate.
DRIVEOPS_INLINE std::optional<int32_t> filtered_cell(const BoxCells& cells, const FilteredOrientedBox& box, float x,
                                                     float y, float z) {
  const LocalPoint<float> point = box.rounded.local(x, y, z);
  const std::optional<bool> contains = box.filtered_contains(point);
  if (!contains.has_value()) return std::nullopt;
  if (!*contains) return kOutsideBox;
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
