// The floating-point filter of IoU: a pair's value and gradient in FloatPair, accepted where an error bound shows it to
// be as accurate as float64 rounded to float32. Slivers and boxes that barely touch fall back, and for the gradient
// edges that nearly coincide: 0.04% of close pairs of cars in tests/cpp/overlap_filters_test.cpp, and 0.08% as
// quadrilaterals. FloatPair takes about ten times the instructions, so a GPU with fast float64 does without.
#pragma once

#include <optional>

#include "driveops/boxes/box_iou/kernels.h"
#include "driveops/boxes/filtered_shape.h"
#include "driveops/boxes/overlap_error.h"

namespace driveops {

// Two shapes scaled to one unit. The error bounds take their float32 parts.
template <class Shape>
struct IouPair {
  using Box = Filtered<Shape, FloatPair>;

  DRIVEOPS_INLINE IouPair(const Box& first, const Box& second, float unit)
      : first(first.in_unit(unit)), second(second.in_unit(unit)) {}

  [[nodiscard]] DRIVEOPS_INLINE auto first_in_float() const { return mapped(first, Narrowing<float>{}); }
  [[nodiscard]] DRIVEOPS_INLINE auto second_in_float() const { return mapped(second, Narrowing<float>{}); }

  // An error of 2^-27 of the smaller size moves an IoU by 2^-26 at most, which with the rounding to float32 is
  // 4.5e-8. One of 2^-16 of the overlap keeps the digits of a small one, and leaves it to float64 to say what is 0.
  [[nodiscard]] DRIVEOPS_INLINE bool is_accurate(FloatPair overlap) const {
    const float error = overlap_error(first_in_float(), second_in_float()) * kRoundoff<FloatPair>;
    return error <= minimum(first.bounds.size.high, second.bounds.size.high) * 0x1p-27F &&
           error < overlap.high * 0x1p-16F;
  }

  typename Box::Rounded first;
  typename Box::Rounded second;
};

// The result of iou_of, or nullopt if it needs float64.
template <class Shape>
DRIVEOPS_INLINE std::optional<float> filtered_iou(const Filtered<Shape, FloatPair>& first,
                                                  const Filtered<Shape, FloatPair>& second, IouMode mode) {
  if (!first.bounds.is_near(second.bounds)) return 0.0F;
  // A ratio is computed in the pair's own unit, so scaling both by a power of two changes none of its bits.
  const float unit = mode == IouMode::kIntersection ? 1 : maximum(first.unit, second.unit);
  if (!first.fits(unit) || !second.fits(unit)) return std::nullopt;
  const IouPair<Shape> pair(first, second, unit);
  if (are_separated(pair.first_in_float(), pair.second_in_float())) return 0.0F;
  const FloatPair overlap = clamped_overlap(pair.first, pair.second);
  if (!pair.is_accurate(overlap)) return std::nullopt;
  return iou_of(pair.first, pair.second, overlap, mode).high;
}

// Acts as IouSide::add_gradient, or returns false and adds nothing if the pair needs float64. Each edge's term is
// within about 2^-21 of what the whole edge would add.
template <class Shape>
DRIVEOPS_INLINE bool add_filtered_gradient(const IouSide& side, const Filtered<Shape, FloatPair>& own,
                                           const Filtered<Shape, FloatPair>& other, float upstream,
                                           FloatPair (&sums)[Shape::kColumns]) {
  const bool in_range = std::abs(upstream) < 0x1p32F && own.fits(1) && other.fits(1);
  if (!in_range) return false;
  const IouPair<Shape> pair(own, other, 1);
  if (are_separated(pair.first_in_float(), pair.second_in_float())) return true;
  if (!is_well_conditioned(pair.first_in_float(), pair.second_in_float())) return false;
  const FloatPair overlap = clamped_overlap(pair.first, pair.second);
  if (!pair.is_accurate(overlap)) return false;
  // `upstream` comes last, since a small one would make the weights underflow.
  FloatPair gradient[Shape::kColumns];
  side.backward(pair.first, pair.second, overlap, FloatPair(1), gradient);
  for (int column = 0; column < Shape::kColumns; ++column) sums[column] += gradient[column] * upstream;
  return true;
}

}  // namespace driveops
