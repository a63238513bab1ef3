#pragma once

#include <cstdint>

#include "driveops/core/lanewise.h"

namespace driveops {

// The numbers stand in exported graphs.
enum class Reduction : int64_t { kMax = 0, kMean = 1, kSum = 2 };  // NOLINT(performance-enum-size)

// Whether a later point takes the maximum from an earlier one. On numbers or vectors.
template <class Value>
DRIVEOPS_INLINE ConditionOf<Value> exceeds(Value later, Value earlier) {
  // NOLINTNEXTLINE(misc-redundant-expression, readability-simplify-*): both are for NaN
  return both(earlier == earlier, !(later <= earlier));
}

}  // namespace driveops
