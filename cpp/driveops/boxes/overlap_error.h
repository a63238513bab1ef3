// What float32 can tell about a pair of Filtered shapes in one unit: how far their overlap may be off, whether they
// are apart, and whether their gradient is well conditioned.
//
// e is the roundoff of the arithmetic in question. In the first shape's frame, X is the largest coordinate of either,
// and P the width plus height of the smaller. Each bound has room for the same errors in float64, 2^-8 as large or
// less.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "driveops/boxes/shapes.h"

namespace driveops {

// Both shapes in that frame. A corner is within 12 e X: 4 e of the centres' distance, 8 e of half a diagonal, which
// together are under sqrt(2) X, and e X for their sum.
struct Outlines {
  Polygon<float> own;
  Polygon<float> other;

  // X.
  [[nodiscard]] DRIVEOPS_INLINE float reach() const {
    const auto of = [](const float (&values)[4]) { return std::fmax(most(values), -least(values)); };
    return std::fmax(std::fmax(of(own.x), of(own.y)), std::fmax(of(other.x), of(other.y)));
  }

  // P, with room for the corners' errors.
  [[nodiscard]] DRIVEOPS_INLINE float smaller_extent() const {
    const auto of = [](const float (&values)[4]) { return most(values) - least(values); };
    return std::fmin(of(own.x) + of(own.y), of(other.x) + of(other.y)) + (reach() * 0x1p-18F);
  }

  // Whether all of `second` lies further out than all of `first`, seen across some edge of `first`. A projection is
  // within 14 e X of the normal's length, and the gap must be 64 e X.
  [[nodiscard]] DRIVEOPS_INLINE bool separates(const Polygon<float>& first, const Polygon<float>& second) const {
    const float room = reach() * 0x1p-18F;
    bool apart = false;
    for (int edge = 0; edge < 4; ++edge) {
      const float normal_x = first.y[(edge + 1) % 4] - first.y[edge];
      const float normal_y = first.x[edge] - first.x[(edge + 1) % 4];
      float inner[4];
      float outer[4];
      for (int corner = 0; corner < 4; ++corner) {
        inner[corner] = std::fma(normal_x, first.x[corner], normal_y * first.y[corner]);
        outer[corner] = std::fma(normal_x, second.x[corner], normal_y * second.y[corner]);
      }
      const float gap = std::fma(std::abs(normal_x) + std::abs(normal_y), room, std::numeric_limits<float>::min());
      apart = either(apart, least(outer) - most(inner) > gap);
    }
    return apart;
  }

  DRIVEOPS_INLINE static float least(const float (&values)[4]) {
    return std::fmin(std::fmin(values[0], values[1]), std::fmin(values[2], values[3]));
  }
  DRIVEOPS_INLINE static float most(const float (&values)[4]) {
    return std::fmax(std::fmax(values[0], values[1]), std::fmax(values[2], values[3]));
  }
};

DRIVEOPS_INLINE Outlines outlines_of(const AxisAlignedBox<float>& first, const AxisAlignedBox<float>& second) {
  Outlines outlines{rectangle(first.half_width, first.half_height), rectangle(second.half_width, second.half_height)};
  for (float& x : outlines.other.x) x += second.x - first.x;
  for (float& y : outlines.other.y) y += second.y - first.y;
  return outlines;
}

DRIVEOPS_INLINE Outlines outlines_of(const RotatedBox<float>& first, const RotatedBox<float>& second) {
  return {rectangle(first.half_width, first.half_height), first.corners_of(second)};
}

DRIVEOPS_INLINE Outlines outlines_of(const Quadrilateral<float>& first, const Quadrilateral<float>& second) {
  return {first.corners_of(first), first.corners_of(second)};
}

// The error of `first.overlap(second)`, over e. For boxes it is under 130 X P: the corners move a border of length
// 2 P, 24; a term of area_above is off by 23 X of its width, and the widths add up to 4 P, 92; the sums, 14.
// Quadrilaterals have two sloping edges in a term, 36 X, and if concave widths of 16 P: under 700 X P in all.
template <class Shape>
DRIVEOPS_INLINE float overlap_error(const Shape& first, const Shape& second) {
  const Outlines outlines = outlines_of(first, second);
  return (std::is_same_v<Shape, Quadrilateral<float>> ? 1024 : 256) * outlines.reach() * outlines.smaller_extent();
}

// The common height is under this sum, and within 4 e of it.
DRIVEOPS_INLINE float overlap_error(const Cuboid<float>& first, const Cuboid<float>& second) {
  return overlap_error(first.footprint, second.footprint) *
         (std::abs(second.z - first.z) + first.half_height + second.half_height);
}

// True only if there is a gap between them.
template <class Shape>
DRIVEOPS_INLINE bool are_apart(const Shape& first, const Shape& second) {
  const Outlines outlines = outlines_of(first, second);
  return outlines.separates(outlines.own, outlines.other) || outlines.separates(outlines.other, outlines.own);
}

// Rounding keeps the order of the distance and the sum.
DRIVEOPS_INLINE bool are_apart(const Cuboid<float>& first, const Cuboid<float>& second) {
  return std::abs(second.z - first.z) > first.half_height + second.half_height ||
         are_apart(first.footprint, second.footprint);
}

// Whether no edge of `edges` lies nearly on the line of one of `lines`. A depth_within is within 220 e X^2. Where one
// end of each edge is 2^-13 X^2 deep, float32 cannot have taken it for 0, and FloatPair finds each crossing within
// 2^-22 of the edge.
DRIVEOPS_INLINE bool cross_clearly(const Polygon<float>& edges, const Polygon<float>& lines, float reach) {
  const float enough = reach * reach * 0x1p-13F;
  bool distinct = true;
  for (int side = 0; side < 4; ++side) {
    bool is_deep[4];
    for (int corner = 0; corner < 4; ++corner)
      is_deep[corner] = std::abs(depth_within(lines, side, edges, corner)) > enough;
    distinct = both(distinct, either(both(is_deep[0], is_deep[2]), both(is_deep[1], is_deep[3])));
  }
  return distinct;
}

// Whether the gradient for the first is well conditioned, as part_within_convex finds it.
DRIVEOPS_INLINE bool has_distinct_sides(const RotatedBox<float>& first, const RotatedBox<float>& second) {
  const Outlines outlines = outlines_of(first, second);
  return cross_clearly(outlines.own, outlines.other, outlines.reach());
}

// part_within takes the first's lines instead. These corners are exact, so a depth's error is a share of its line's
// edge, and so is that of a crossing.
DRIVEOPS_INLINE bool has_distinct_sides(const Quadrilateral<float>& first, const Quadrilateral<float>& second) {
  const Outlines outlines = outlines_of(first, second);
  return second.irregular > 0 ? cross_clearly(outlines.other, outlines.own, outlines.reach())
                              : cross_clearly(outlines.own, outlines.other, outlines.reach());
}

// FloatPair compares level faces exactly. So does float64, where it holds these differences.
DRIVEOPS_INLINE bool has_distinct_sides(const Cuboid<float>& first, const Cuboid<float>& second) {
  const auto differ_exactly = [](float one, float other) {
    return one == 0 || other == 0 || is_within(std::abs(one), std::abs(other) * 0x1p-28F, std::abs(other) * 0x1p28F);
  };
  return differ_exactly(first.z, second.z) && differ_exactly(first.half_height, second.half_height) &&
         has_distinct_sides(first.footprint, second.footprint);
}

}  // namespace driveops
