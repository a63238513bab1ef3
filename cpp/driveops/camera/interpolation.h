// Linear interpolation along one axis, for every operator, pass and device. Pixel i has its centre at i.
// A tap is the two pixels around a position, with their weights.
// Pixels are named by whole numbers in floating point, so that NaN and huge positions never reach an integer.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

namespace driveops {

// The longest side on which float32 names every pixel. Operators refuse longer ones.
inline constexpr int64_t kMaxExactSide = int64_t{1} << 24;

// The pixels `lower` and `lower + 1`, with the weights 1 - fraction and fraction.
// One that is not inside counts as 0 and is never read: a zero weight would not hide an infinity.
template <class Value>
struct ZeroPaddedTap {
  Value lower;  // from -1 to size - 1
  Value fraction;
  ConditionOf<Value> inside[2];

  [[nodiscard]] DRIVEOPS_INLINE Value weight(int side) const { return side == 0 ? 1 - fraction : fraction; }
};

template <class Value>
DRIVEOPS_INLINE ZeroPaddedTap<Value> zero_padded_tap(Value position, int64_t size) {
  const auto end = static_cast<LaneOf<Value>>(size);
  const auto near = both(position >= -1, position < end);
  const Value kept = near ? position : Value{};
  const Value lower = round_down(kept);
  return {lower, kept - lower, {both(near, lower >= 0), both(near, lower + 1 < end)}};
}

// Two pixels of the map with the weights 1 - fraction and fraction. A position up to one pixel past the
// outermost centres takes the edge's value; one further out is not `inside`, but still names valid pixels.
template <class Value>
struct EdgeClampedTap {
  Value lower;
  Value upper;  // `lower` again if the fraction is 0, so that no weightless neighbour is read
  Value fraction;
  ConditionOf<Value> inside;
};

// For a size of at least 1.
template <class Value>
DRIVEOPS_INLINE EdgeClampedTap<Value> edge_clamped_tap(Value position, int64_t size) {
  const auto last = static_cast<LaneOf<Value>>(size - 1);
  const Value clamped = clamp_value(position, 0, last);
  const Value lower = integer_part(clamped);
  return {lower, lower < clamped ? lower + 1 : lower, clamped - lower, both(position >= -1, position <= last + 1)};
}

}  // namespace driveops
