// Error bounds of the floating-point filters, evaluated in float32 for two Filtered shapes in one unit: how far their
// overlap may be off, whether they are separated, and whether their gradient is well conditioned.
//
// e is the unit roundoff of the arithmetic in question. In the first shape's frame, X is the largest coordinate of
// either, and P the width plus height of the smaller. Each bound has a margin for the same errors in float64, 2^-8 as
// large or less.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "driveops/boxes/shapes.h"

namespace driveops {

// Both shapes in that frame. A corner is within 12 e X: 4 e of the centres' distance, 8 e of half a diagonal, which
// together are under sqrt(2) X, and e X for their sum.
struct PolygonPair {
  Polygon<float> own;
  Polygon<float> other;

  // X.
  [[nodiscard]] DRIVEOPS_INLINE float max_coordinate() const {
    const auto of = [](const float (&values)[4]) { return std::fmax(max_of(values), -min_of(values)); };
    return std::fmax(std::fmax(of(own.x), of(own.y)), std::fmax(of(other.x), of(other.y)));
  }

  // P, with a margin for the corners' errors.
  [[nodiscard]] DRIVEOPS_INLINE float smaller_extent() const {
    const auto of = [](const float (&values)[4]) { return max_of(values) - min_of(values); };
    return std::fmin(of(own.x) + of(own.y), of(other.x) + of(other.y)) + (max_coordinate() * 0x1p-18F);
  }

  // The separating axis test: whether all of `second` lies beyond all of `first` along the normal of some edge of
  // `first`. A projection is within 14 e X of the normal's length, and the gap must be 64 e X.
  [[nodiscard]] DRIVEOPS_INLINE bool separates(const Polygon<float>& first, const Polygon<float>& second) const {
    const float margin = max_coordinate() * 0x1p-18F;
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
      const float gap = std::fma(std::abs(normal_x) + std::abs(normal_y), margin, std::numeric_limits<float>::min());
      apart = either(apart, min_of(outer) - max_of(inner) > gap);
    }
    return apart;
  }

  DRIVEOPS_INLINE static float min_of(const float (&values)[4]) {
    return std::fmin(std::fmin(values[0], values[1]), std::fmin(values[2], values[3]));
  }
  DRIVEOPS_INLINE static float max_of(const float (&values)[4]) {
    return std::fmax(std::fmax(values[0], values[1]), std::fmax(values[2], values[3]));
  }
};

DRIVEOPS_INLINE PolygonPair polygons_of(const AxisAlignedBox<float>& first, const AxisAlignedBox<float>& second) {
  PolygonPair polygons{rectangle(first.half_width, first.half_height),
                       rectangle(second.half_width, second.half_height)};
  for (float& x : polygons.other.x) x += second.x - first.x;
  for (float& y : polygons.other.y) y += second.y - first.y;
  return polygons;
}

DRIVEOPS_INLINE PolygonPair polygons_of(const RotatedBox<float>& first, const RotatedBox<float>& second) {
  return {rectangle(first.half_width, first.half_height), first.corners_of(second)};
}

DRIVEOPS_INLINE PolygonPair polygons_of(const Quadrilateral<float>& first, const Quadrilateral<float>& second) {
  return {first.corners_of(first), first.corners_of(second)};
}

// The error of `first.overlap(second)`, over e. For boxes it is under 130 X P: the corners move a border of length
// 2 P, 24; a term of area_above is off by 23 X of its width, and the widths add up to 4 P, 92; the sums, 14.
// Quadrilaterals have two sloping edges in a term, 36 X, and if concave widths of 16 P: under 700 X P in all.
template <class Shape>
DRIVEOPS_INLINE float overlap_error(const Shape& first, const Shape& second) {
  const PolygonPair polygons = polygons_of(first, second);
  return (std::is_same_v<Shape, Quadrilateral<float>> ? 1024 : 256) * polygons.max_coordinate() *
         polygons.smaller_extent();
}

// The height of the intersection is under this sum, and within 4 e of it.
DRIVEOPS_INLINE float overlap_error(const Cuboid<float>& first, const Cuboid<float>& second) {
  return overlap_error(first.footprint, second.footprint) *
         (std::abs(second.z - first.z) + first.half_height + second.half_height);
}

// True only if there is a gap between them.
template <class Shape>
DRIVEOPS_INLINE bool are_separated(const Shape& first, const Shape& second) {
  const PolygonPair polygons = polygons_of(first, second);
  return polygons.separates(polygons.own, polygons.other) || polygons.separates(polygons.other, polygons.own);
}

// Rounding is monotonic, so it keeps the order of the distance and the sum.
DRIVEOPS_INLINE bool are_separated(const Cuboid<float>& first, const Cuboid<float>& second) {
  return std::abs(second.z - first.z) > first.half_height + second.half_height ||
         are_separated(first.footprint, second.footprint);
}

// Whether no edge of `edges` is nearly collinear with one of `lines`. A signed_distance is within 220 e X^2. Where it
// exceeds 2^-13 X^2 at one end of each edge, float32 cannot have taken it for 0, and FloatPair finds each crossing
// within 2^-22 of the edge.
DRIVEOPS_INLINE bool are_transversal(const Polygon<float>& edges, const Polygon<float>& lines, float max_coordinate) {
  const float min_distance = max_coordinate * max_coordinate * 0x1p-13F;
  bool distinct = true;
  for (int side = 0; side < 4; ++side) {
    bool is_clear[4];
    for (int corner = 0; corner < 4; ++corner)
      is_clear[corner] = std::abs(signed_distance(lines, side, edges, corner)) > min_distance;
    distinct = both(distinct, either(both(is_clear[0], is_clear[2]), both(is_clear[1], is_clear[3])));
  }
  return distinct;
}

// Whether the gradient for the first is well conditioned, as clip_edge_convex finds it.
DRIVEOPS_INLINE bool is_well_conditioned(const RotatedBox<float>& first, const RotatedBox<float>& second) {
  const PolygonPair polygons = polygons_of(first, second);
  return are_transversal(polygons.own, polygons.other, polygons.max_coordinate());
}

// clip_edge takes the first's lines instead. These corners are exact, so the error of a distance is relative to its
// line's edge, and so is that of a crossing.
DRIVEOPS_INLINE bool is_well_conditioned(const Quadrilateral<float>& first, const Quadrilateral<float>& second) {
  const PolygonPair polygons = polygons_of(first, second);
  return second.irregular > 0 ? are_transversal(polygons.other, polygons.own, polygons.max_coordinate())
                              : are_transversal(polygons.own, polygons.other, polygons.max_coordinate());
}

// FloatPair compares horizontal faces exactly. So does float64, where it can represent these differences.
DRIVEOPS_INLINE bool is_well_conditioned(const Cuboid<float>& first, const Cuboid<float>& second) {
  const auto differ_exactly = [](float one, float other) {
    return one == 0 || other == 0 || is_within(std::abs(one), std::abs(other) * 0x1p-28F, std::abs(other) * 0x1p28F);
  };
  return differ_exactly(first.z, second.z) && differ_exactly(first.half_height, second.half_height) &&
         is_well_conditioned(first.footprint, second.footprint);
}

}  // namespace driveops
