#pragma once

#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

namespace driveops {

// The sum of the values so far, or their maximum and the first row that has it. On scalars or vectors.
template <bool kIsMax, class Value, class Row>
struct RunningReduction {
  DRIVEOPS_INLINE void take(Value own, Row own_row) {
    if constexpr (kIsMax) {
      const auto is_greater = greater_or_nan(own, value);
      row = is_greater ? own_row : row;
      value = is_greater ? own : value;
    } else {
      value += own;
    }
  }

  Value value;
  Row row;
};

}  // namespace driveops
