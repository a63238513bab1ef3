// The kinds of box, preprocessed for pairwise tests. Each is a plain row of Values, so that many can be stored as a
// structure of arrays. The geometry is in double for every dtype: float32 could not resolve the long sides of a box as
// thin as a lane marking.
//
// A shape has `of(columns)`, `overlap(other)` for the area or volume of the intersection and, if it is differentiable,
// `backward`. That gives the gradient with respect to its columns, of `overlap_weight` times the overlap plus
// `size_weight` times its own size.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "driveops/boxes/clipping.h"

namespace driveops {

// The axis-aligned bounding box (AABB) and size that every shape starts with. Two shapes are near if their AABBs
// intersect. An empty shape has a size of 0 and is near nothing that is finite. One that is not finite has a size of
// NaN and is near everything.
template <class Value>
struct Bounds {
  Value left;
  Value right;
  Value bottom;
  Value top;
  Value size;  // area, or volume

  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> is_near(const Bounds& other) const {
    return both(both(left < other.right, other.left < right), both(bottom < other.top, other.bottom < top));
  }

  // An upper bound on the shapes' overlap.
  [[nodiscard]] DRIVEOPS_INLINE Value intersection_area(const Bounds& other) const {
    return maximum(minimum(right, other.right) - maximum(left, other.left), Value{}) *
           maximum(minimum(top, other.top) - maximum(bottom, other.bottom), Value{});
  }
};

// Flushes the rounding noise of a sum whose terms were up to `scale`, so that disjoint shapes give exactly 0.
template <class Value>
DRIVEOPS_INLINE Value flush_to_zero(Value overlap, Value scale) {
  return overlap > scale * float{kRelativeRounding} ? overlap : Value{};
}

// Never less than the overlap, however it rounds.
template <class Value>
DRIVEOPS_INLINE Value union_of(const Bounds<Value>& first, const Bounds<Value>& second, Value overlap) {
  return first.size + (second.size - overlap);
}

DRIVEOPS_INLINE Bounds<double> empty_bounds() {
  constexpr double kMaxValue = std::numeric_limits<double>::max();
  return {kMaxValue, -kMaxValue, kMaxValue, -kMaxValue, 0};
}

// `bounds` for a shape of these columns, unless it is empty or not finite.
template <int kCount>
DRIVEOPS_INLINE Bounds<double> checked_bounds(const Bounds<double>& bounds, const double (&columns)[kCount],
                                              bool has_sides) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  bool finite = std::isfinite(bounds.size);
  for (const double column : columns) finite = finite && std::isfinite(column);
  if (!finite) return {-kInfinity, kInfinity, -kInfinity, kInfinity, std::numeric_limits<double>::quiet_NaN()};
  return has_sides && bounds.size > 0 ? bounds : empty_bounds();
}

// Rounded outwards, so that they contain a box however far from the origin it lies.
DRIVEOPS_INLINE Bounds<double> bounds_around(double x, double y, double half_extent_x, double half_extent_y,
                                             double size) {
  half_extent_x += (std::abs(x) + half_extent_x) * kRelativeRounding;
  half_extent_y += (std::abs(y) + half_extent_y) * kRelativeRounding;
  return {x - half_extent_x, x + half_extent_x, y - half_extent_y, y + half_extent_y, size};
}

// A closed interval. NaN is within nothing.
template <class Real>
DRIVEOPS_INLINE bool is_within(Real value, Real low, Real high) {
  return both(value >= low, value <= high);
}

// Of two intervals whose centres are `offset` apart.
template <class Value>
DRIVEOPS_INLINE Value intersection_length(Value half, Value other_half, Value offset) {
  return maximum(minimum(half, offset + other_half) - maximum(-half, offset - other_half), Value{});
}

// x, y, width, height.
template <class Value>
struct AxisAlignedBox {
  static constexpr int kColumns = 4;

  Bounds<Value> bounds;
  Value x;
  Value y;
  Value half_width;
  Value half_height;

  DRIVEOPS_INLINE static AxisAlignedBox of(const double (&box)[kColumns]) {
    const Bounds<double> bounds = bounds_around(box[0], box[1], box[2] / 2, box[3] / 2, box[2] * box[3]);
    return {checked_bounds(bounds, box, box[2] > 0), box[0], box[1], box[2] / 2, box[3] / 2};
  }

  [[nodiscard]] DRIVEOPS_INLINE Value overlap(const AxisAlignedBox& other) const {
    return intersection_length(half_width, other.half_width, other.x - x) *
           intersection_length(half_height, other.half_height, other.y - y);
  }
};

// x, y, width, height, angle.
template <class Value>
struct RotatedBox {
  static constexpr int kColumns = 5;

  Bounds<Value> bounds;
  Value x;
  Value y;
  Value half_width;
  Value half_height;
  Value cosine;
  Value sine;

  DRIVEOPS_INLINE static RotatedBox of(const double (&box)[kColumns]) {
    const double cosine = std::cos(box[4]);
    const double sine = std::sin(box[4]);
    const double half_extent_x = ((std::abs(cosine) * box[2]) + (std::abs(sine) * box[3])) / 2;
    const double half_extent_y = ((std::abs(sine) * box[2]) + (std::abs(cosine) * box[3])) / 2;
    const Bounds<double> bounds = bounds_around(box[0], box[1], half_extent_x, half_extent_y, box[2] * box[3]);
    return {checked_bounds(bounds, box, box[2] > 0), box[0], box[1], box[2] / 2, box[3] / 2, cosine, sine};
  }

  [[nodiscard]] DRIVEOPS_INLINE Value overlap(const RotatedBox& other) const {
    return flush_to_zero(area_within_box(corners_of(other), half_width, half_height),
                         minimum(half_width, other.half_width + other.half_height) * extent_with(other));
  }

  DRIVEOPS_INLINE void backward(const RotatedBox& other, Value overlap_weight, Value size_weight,
                                Value (&gradient)[kColumns]) const {
    const Polygon<Value> own = rectangle(half_width, half_height);
    const Polygon<Value> window = corners_of(other);
    const Value extent = extent_with(other);
    const auto [dx, dy] = corner_gradients(own, overlap_weight, size_weight, [&](int corner) DRIVEOPS_INLINE_LAMBDA {
      return clip_edge_convex(own, corner, window, extent);
    });
    const Value along = (dx[0] + dx[3]) + (dx[1] + dx[2]);
    const Value across = (dy[0] + dy[1]) + (dy[2] + dy[3]);
    gradient[0] = (along * cosine) - (across * sine);
    gradient[1] = (along * sine) + (across * cosine);
    gradient[2] = ((dx[1] + dx[2]) - (dx[0] + dx[3])) * 0.5;
    gradient[3] = ((dy[2] + dy[3]) - (dy[0] + dy[1])) * 0.5;
    gradient[4] =
        (half_width * ((dy[1] - dy[0]) + (dy[2] - dy[3]))) - (half_height * ((dx[3] - dx[0]) + (dx[2] - dx[1])));
  }

  // In this box's frame. Centres are subtracted first, so the distance from the origin costs no precision.
  [[nodiscard]] DRIVEOPS_INLINE Polygon<Value> corners_of(const RotatedBox& other) const {
    const Value centre_x = ((other.x - x) * cosine) + ((other.y - y) * sine);
    const Value centre_y = ((other.y - y) * cosine) - ((other.x - x) * sine);
    const Value relative_sine = (other.sine * cosine) - (other.cosine * sine);
    // Exactly 1 for equal angles, so that an IoU which equals a threshold is not rounded above it.
    const Value relative_cosine = both(other.cosine == cosine, other.sine == sine)
                                      ? splat<Value>(1)
                                      : (other.cosine * cosine) + (other.sine * sine);
    // From its centre to its corners 1 and 2.
    const Value x1 = (other.half_width * relative_cosine) + (other.half_height * relative_sine);
    const Value y1 = (other.half_width * relative_sine) - (other.half_height * relative_cosine);
    const Value x2 = (other.half_width * relative_cosine) - (other.half_height * relative_sine);
    const Value y2 = (other.half_width * relative_sine) + (other.half_height * relative_cosine);
    return {{centre_x - x2, centre_x + x1, centre_x + x2, centre_x - x1},
            {centre_y - y2, centre_y + y1, centre_y + y2, centre_y - y1}};
  }

  // About the largest coordinate in that frame, if the two are near.
  [[nodiscard]] DRIVEOPS_INLINE Value extent_with(const RotatedBox& other) const {
    return 2 * ((half_width + half_height) + (other.half_width + other.half_height));
  }
};

// The bird's-eye-view footprint of x, y, z, length, width, height, angle.
template <class Value>
struct BevBox : RotatedBox<Value> {
  static constexpr int kColumns = 7;

  DRIVEOPS_INLINE static BevBox of(const double (&box)[kColumns]) {
    return {RotatedBox<double>::of({box[0], box[1], box[3], box[4], box[6]})};
  }
};

// x, y, z, length, width, height, angle.
template <class Value>
struct Cuboid {
  static constexpr int kColumns = 7;

  Bounds<Value> bounds;
  RotatedBox<Value> footprint;
  Value z;
  Value half_height;

  DRIVEOPS_INLINE static Cuboid of(const double (&box)[kColumns]) {
    const RotatedBox<double> footprint = BevBox<double>::of(box);
    Bounds<double> bounds = footprint.bounds;
    bounds.size *= box[5];
    return {checked_bounds(bounds, box, true), footprint, box[2], box[5] / 2};
  }

  [[nodiscard]] DRIVEOPS_INLINE Value overlap(const Cuboid& other) const {
    return footprint.overlap(other.footprint) * intersection_height(other);
  }

  DRIVEOPS_INLINE void backward(const Cuboid& other, Value overlap_weight, Value size_weight,
                                Value (&gradient)[kColumns]) const {
    Value grad_footprint[5];
    footprint.backward(other.footprint, overlap_weight * intersection_height(other), size_weight * 2 * half_height,
                       grad_footprint);
    // A face bounds the overlap if it is within the other box, and counts half if it is coplanar with the other's.
    const auto face_weight = [](Value depth) DRIVEOPS_INLINE_LAMBDA {
      return depth > 0 ? splat<Value>(1) : depth < 0 ? Value{} : splat<Value>(0.5);
    };
    const Value top = face_weight((other.z - z) + (other.half_height - half_height));
    const Value bottom = face_weight((z - other.z) + (other.half_height - half_height));
    const Value per_height = overlap_weight * footprint.overlap(other.footprint);
    gradient[0] = grad_footprint[0];
    gradient[1] = grad_footprint[1];
    gradient[2] = per_height * (top - bottom);
    gradient[3] = grad_footprint[2];
    gradient[4] = grad_footprint[3];
    gradient[5] = (per_height * (top + bottom) * 0.5) + (size_weight * footprint.bounds.size);
    gradient[6] = grad_footprint[4];
  }

  [[nodiscard]] DRIVEOPS_INLINE Value intersection_height(const Cuboid& other) const {
    return intersection_length(half_height, other.half_height, other.z - z);
  }
};

// In any lane.
template <class Value>
DRIVEOPS_INLINE bool any_is_set(Value flags) {
  if constexpr (requires { flags[0]; }) {
    bool any = false;
    for (size_t lane = 0; lane < sizeof(Value) / sizeof(flags[0]); ++lane) any = either(any, flags[lane] > 0);
    return any;
  } else {
    return flags > 0;
  }
}

// x and y of four corners, going round either way. Where two sides would cross, the corners are those of a convex
// quadrilateral and of no other, and it is that one.
template <class Value>
struct Quadrilateral {
  static constexpr int kColumns = 8;

  Bounds<Value> bounds;
  Polygon<Value> corners;
  // Which two of the given corners were swapped to uncross its sides: 1 with 2 for ±1, 2 with 3 for ±2, none for ±3.
  // Negative if corners 1 and 3 were then swapped to make it anticlockwise.
  Value swaps;
  Value irregular;  // 0 if it is clearly convex, and 1 if a corner is concave, or nearly straight or repeated

  DRIVEOPS_INLINE static Quadrilateral of(const double (&quad)[kColumns]) {
    Polygon<double> ring{{quad[0], quad[2], quad[4], quad[6]}, {quad[1], quad[3], quad[5], quad[7]}};
    const auto cross_at = [&](int corner) {
      const int last = (corner + 3) % 4;
      const int next = (corner + 1) % 4;
      return ((ring.x[next] - ring.x[corner]) * (ring.y[last] - ring.y[corner])) -
             ((ring.y[next] - ring.y[corner]) * (ring.x[last] - ring.x[corner]));
    };
    const auto min_of = [&](int axis) {
      return minimum(minimum(quad[axis], quad[axis + 2]), minimum(quad[axis + 4], quad[axis + 6]));
    };
    const auto max_of = [&](int axis) {
      return maximum(maximum(quad[axis], quad[axis + 2]), maximum(quad[axis + 4], quad[axis + 6]));
    };
    const double extent = (max_of(0) - min_of(0)) + (max_of(1) - min_of(1));
    const double min_cross = extent * extent * 0x1p-20;
    const double crosses[4] = {cross_at(0), cross_at(1), cross_at(2), cross_at(3)};
    const bool is_regular =
        either(minimum(minimum(crosses[0], crosses[1]), minimum(crosses[2], crosses[3])) > min_cross,
               maximum(maximum(crosses[0], crosses[1]), maximum(crosses[2], crosses[3])) < -min_cross);
    const auto differ = [&](int one, int other) {
      return minimum(crosses[one], crosses[other]) < 0 && maximum(crosses[one], crosses[other]) > 0;
    };
    double swaps = 3;
    // The cross product has the opposite sign at one corner of a concave ring, and at two of a self-intersecting one.
    if (!is_regular && differ(0, 2) && differ(1, 3)) {
      swaps = differ(0, 1) ? 1 : 2;
      swap_if(swaps == 1, ring, 1, 2);
      swap_if(swaps == 2, ring, 2, 3);
    }
    const auto& [x, y] = ring;
    const double area = (((x[2] - x[0]) * (y[3] - y[1])) - ((y[2] - y[0]) * (x[3] - x[1]))) / 2;
    swap_if(area < 0, ring, 1, 3);
    return {checked_bounds({min_of(0), max_of(0), min_of(1), max_of(1), std::abs(area)}, quad, true), ring,
            area < 0 ? -swaps : swaps, is_regular ? 0.0 : 1.0};
  }

  [[nodiscard]] DRIVEOPS_INLINE Value overlap(const Quadrilateral& other) const {
    return flush_to_zero(
        area_within(corners_of(other), corners_of(*this)),
        minimum(bounds.right - bounds.left, other.bounds.right - other.bounds.left) * extent_with(other));
  }

  DRIVEOPS_INLINE void backward(const Quadrilateral& other, Value overlap_weight, Value size_weight,
                                Value (&gradient)[kColumns]) const {
    const Polygon<Value> own = corners_of(*this);
    const Polygon<Value> window = corners_of(other);
    const Value extent = extent_with(other);
    const bool any_irregular = any_is_set(other.irregular);
    Polygon<Value> gradients =
        corner_gradients(own, overlap_weight, size_weight, [&](int corner) DRIVEOPS_INLINE_LAMBDA {
          const ClippedEdge<Value> convex = clip_edge_convex(own, corner, window, extent);
          if (!any_irregular) return convex;
          const ClippedEdge<Value> general = clip_edge(own, corner, window, extent);
          return ClippedEdge<Value>{other.irregular > 0 ? general.length : convex.length,
                                    other.irregular > 0 ? general.moment : convex.moment};
        });
    swap_if(swaps < 0, gradients, 1, 3);
    swap_if(magnitude(swaps) == 2, gradients, 2, 3);
    swap_if(magnitude(swaps) == 1, gradients, 1, 2);
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      gradient[2 * corner] = gradients.x[corner];
      gradient[(2 * corner) + 1] = gradients.y[corner];
    }
  }

  DRIVEOPS_INLINE static void swap_if(ConditionOf<Value> condition, Polygon<Value>& polygon, int one, int other) {
    const Polygon<Value> before = polygon;
    polygon.x[one] = condition ? before.x[other] : before.x[one];
    polygon.y[one] = condition ? before.y[other] : before.y[one];
    polygon.x[other] = condition ? before.x[one] : before.x[other];
    polygon.y[other] = condition ? before.y[one] : before.y[other];
  }

  // From this one's first corner.
  [[nodiscard]] DRIVEOPS_INLINE Polygon<Value> corners_of(const Quadrilateral& other) const {
    Polygon<Value> moved;
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      moved.x[corner] = other.corners.x[corner] - corners.x[0];
      moved.y[corner] = other.corners.y[corner] - corners.y[0];
    }
    return moved;
  }

  [[nodiscard]] DRIVEOPS_INLINE Value extent_with(const Quadrilateral& other) const {
    const auto extent = [](const Bounds<Value>& of)
                            DRIVEOPS_INLINE_LAMBDA { return (of.right - of.left) + (of.top - of.bottom); };
    return extent(bounds) + extent(other.bounds);
  }
};

// The overlap of two shapes, from 0 to the smaller's size. It is 0 if either is not finite.
template <class Shape>
DRIVEOPS_INLINE auto clamped_overlap(const Shape& first, const Shape& second) {
  using Value = decltype(first.bounds.size);
  const auto counts = both(first.bounds.is_near(second.bounds), first.bounds.size + second.bounds.size > 0);
  return counts ? minimum(first.overlap(second), minimum(first.bounds.size, second.bounds.size)) : Value{};
}

}  // namespace driveops
