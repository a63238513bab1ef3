#pragma once

#include <cstdint>

#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

namespace driveops {

DRIVEOPS_INLINE constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count / divisor) + (count % divisor != 0 ? 1 : 0);
}

DRIVEOPS_INLINE constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

// 0 <= index < size, for a size that is not negative.
DRIVEOPS_INLINE constexpr bool in_range(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

// The indices begin, begin + 1, ..., end - 1.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] DRIVEOPS_INLINE int64_t size() const { return end - begin; }
};

// `total` indices cut into consecutive ranges of `step`; the last may be shorter.
struct Partition {
  int64_t total = 0;
  int64_t step = 1;

  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return ceil_div(total, step); }
  DRIVEOPS_INLINE Range operator[](int64_t part) const {
    const int64_t begin = part * step;
    return {begin, total - begin < step ? total : begin + step};
  }
};

}  // namespace driveops
