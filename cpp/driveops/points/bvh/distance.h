// Squared distances to points and axis-aligned boxes, for scalars and SIMD vectors. Each step rounds monotonically, so
// the distance to a box is never more than the computed distance to a point in it: pruning is exact, with no tolerance.
#pragma once

#include <cstdint>
#include <type_traits>

#include "driveops/core/lanewise.h"

namespace driveops {

// A row index, as wide as a Real so that their vectors have the same lanes.
template <class Real>
using RowFor = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;

template <class Value>
struct Position {
  Value at[3];
};

template <class Value>
struct Box {
  Position<Value> low;
  Position<Value> high;
};

// Of a row of a dense table. Columns that it lacks are 0.
template <class Real>
DRIVEOPS_INLINE Position<Real> position_of(const Real* table, int64_t num_columns, int64_t row) {
  const Real* values = table + (row * num_columns);
  return {{values[0], num_columns > 1 ? values[1] : 0, num_columns > 2 ? values[2] : 0}};
}

template <class Real>
DRIVEOPS_INLINE bool is_finite(const Position<Real>& position) {
  return (position.at[0] * 0) + (position.at[1] * 0) + (position.at[2] * 0) == 0;
}

template <class Value>
DRIVEOPS_INLINE Value squared_length(Value x, Value y, Value z) {
  return (x * x) + (y * y) + (z * z);
}

template <class Real, class Value>
DRIVEOPS_INLINE Value squared_distance(const Position<Real>& centre, const Position<Value>& point) {
  return squared_length(point.at[0] - centre.at[0], point.at[1] - centre.at[1], point.at[2] - centre.at[2]);
}

// Infinite for a box without points, whose `low` is +inf.
template <class Real, class Value>
DRIVEOPS_INLINE Value squared_distance(const Position<Real>& centre, const Box<Value>& box) {
  const auto gap = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
    return maximum(Value{}, maximum(box.low.at[axis] - centre.at[axis], centre.at[axis] - box.high.at[axis]));
  };
  return squared_length(gap(0), gap(1), gap(2));
}

// To the corner that is furthest, which no point in the box exceeds.
template <class Real, class Value>
DRIVEOPS_INLINE Value max_squared_distance(const Position<Real>& centre, const Box<Value>& box) {
  const auto max_gap = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
    return maximum(box.high.at[axis] - centre.at[axis], centre.at[axis] - box.low.at[axis]);
  };
  return squared_length(max_gap(0), max_gap(1), max_gap(2));
}

}  // namespace driveops
