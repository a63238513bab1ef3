// A pair's value and gradient in FloatPair, where that is sure to be as good as float64 rounded to float32.
#pragma once

#include <optional>

#include "driveops/boxes/box_iou/kernels.h"
#include "driveops/boxes/filtered_shape.h"
#include "driveops/boxes/overlap_error.h"

namespace driveops {

// Two shapes in one unit, and in float32 for the bounds.
template <class Shape>
struct IouPair {
  using Box = Filtered<Shape, FloatPair>;

  DRIVEOPS_INLINE IouPair(const Box& first, const Box& second, float unit)
      : first(first.in_unit(unit)), second(second.in_unit(unit)) {}

  [[nodiscard]] DRIVEOPS_INLINE auto rough_first() const { return mapped(first, Narrowing<float>{}); }
  [[nodiscard]] DRIVEOPS_INLINE auto rough_second() const { return mapped(second, Narrowing<float>{}); }

  // An error of 2^-27 of the smaller size moves an IoU by 2^-26 at most, which with the rounding to float32 is
  // 4.5e-8. One of 2^-16 of the overlap keeps the digits of a small one, and leaves it to float64 to say what is 0.
  [[nodiscard]] DRIVEOPS_INLINE bool is_accurate(FloatPair overlap) const {
    const float error = overlap_error(rough_first(), rough_second()) * kRoundoff<FloatPair>;
    return error <= minimum(first.bounds.size.high, second.bounds.size.high) * 0x1p-27F &&
           error < overlap.high * 0x1p-16F;
  }

  typename Box::Rounded first;
  typename Box::Rounded second;
};

// That of iou_of, or none if it takes float64.
template <class Shape>
DRIVEOPS_INLINE std::optional<float> filtered_iou(const Filtered<Shape, FloatPair>& first,
                                                  const Filtered<Shape, FloatPair>& second, IouMode mode) {
  if (!first.bounds.is_near(second.bounds)) return 0.0F;
  // A ratio is worked out in the pair's own unit, so scaling both by a power of two changes none of its bits.
  const float unit = mode == IouMode::kIntersection ? 1 : maximum(first.unit, second.unit);
  if (!first.fits(unit) || !second.fits(unit)) return std::nullopt;
  const IouPair<Shape> pair(first, second, unit);
  if (are_apart(pair.rough_first(), pair.rough_second())) return 0.0F;
  const FloatPair overlap = bounded_overlap(pair.first, pair.second);
  if (!pair.is_accurate(overlap)) return std::nullopt;
  return iou_of(pair.first, pair.second, overlap, mode).high;
}

// Does as IouSide::add_gradient, or else nothing and returns false. Each edge's term is within about 2^-21 of what
// the whole edge would add.
template <class Shape>
DRIVEOPS_INLINE bool add_filtered_gradient(const IouSide& side, const Filtered<Shape, FloatPair>& own,
                                           const Filtered<Shape, FloatPair>& other, float upstream,
                                           FloatPair (&sums)[Shape::kColumns]) {
  const bool in_range = std::abs(upstream) < 0x1p32F && own.fits(1) && other.fits(1);
  if (!in_range) return false;
  const IouPair<Shape> pair(own, other, 1);
  if (are_apart(pair.rough_first(), pair.rough_second())) return true;
  if (!has_distinct_sides(pair.rough_first(), pair.rough_second())) return false;
  const FloatPair overlap = bounded_overlap(pair.first, pair.second);
  if (!pair.is_accurate(overlap)) return false;
  // `upstream` comes last, since a small one would make the weights underflow.
  FloatPair gradient[Shape::kColumns];
  side.differentiate(pair.first, pair.second, overlap, FloatPair(1), gradient);
  for (int column = 0; column < Shape::kColumns; ++column) sums[column] += gradient[column] * upstream;
  return true;
}

}  // namespace driveops
