// Linear interpolation along one axis, for every operator, pass and device. Pixel i has its centre at i.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/inline.h"

namespace driveops {

// The pixels `lower` and `lower + 1`, with the weights 1 - fraction and fraction.
// One that is not inside counts as 0 and is never read: a zero weight would not hide an infinity.
template <class Real>
struct ZeroPaddedTap {
  int64_t lower = 0;
  Real fraction = 0;
  bool inside[2] = {false, false};

  [[nodiscard]] DRIVEOPS_INLINE Real weight(int side) const { return side == 0 ? 1 - fraction : fraction; }
};

template <class Real>
DRIVEOPS_INLINE ZeroPaddedTap<Real> zero_padded_tap(Real position, int64_t size) {
  // Tested in floating point, and so that NaN fails, before anything becomes an integer.
  const bool near = position >= Real{-1} && position < static_cast<Real>(size);
  if (!near) return {};
  const int64_t lower = position < 0 ? -1 : static_cast<int64_t>(position);
  return {lower, position - static_cast<Real>(lower), {in_range(lower, size), in_range(lower + 1, size)}};
}

// Two pixels of the map with the weights 1 - fraction and fraction. A position up to one pixel past the
// outermost centres takes the edge's value; one further out is not `inside`, but still names valid pixels.
template <class Real>
struct EdgeClampedTap {
  int32_t lower;
  int32_t upper;
  Real fraction;
  bool inside;
};

// The longest side for which edge_clamped_tap is exact in float32.
inline constexpr int64_t kMaxEdgeClampedSide = int64_t{1} << 24;

// For a size from 1 to kMaxEdgeClampedSide. It has no branch, so that a loop over samples vectorizes.
template <class Real>
DRIVEOPS_INLINE EdgeClampedTap<Real> edge_clamped_tap(Real position, int32_t size) {
  const Real clamped = clamp_value(position, Real{0}, static_cast<Real>(size - 1));
  const auto lower = static_cast<int32_t>(clamped);
  const bool inside = clamp_value(position, Real{-1}, static_cast<Real>(size)) == position;
  return {lower, lower + 1 < size ? lower + 1 : lower, clamped - static_cast<Real>(lower), inside};
}

}  // namespace driveops
