// The overlap of two polygons whose sides do not cross, for every operator, pass and device. A Value is a double or a
// vector of them, or in a filter a float or a FloatPair.
//
// The area is a sum of edges clipped to strips. It takes no decision about which edges cross or in what order, so
// rounding moves it only by as much, however the edges coincide.
#pragma once

#include <limits>

#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

// Unasked, nvcc leaves a loop over FloatPairs rolled for its length, and its arrays in local memory.
#ifdef __CUDA_ARCH__
#define DRIVEOPS_UNROLL_CORNERS _Pragma("unroll")
#else
#define DRIVEOPS_UNROLL_CORNERS DRIVEOPS_UNROLL(4)
#endif

namespace driveops {

// Anticlockwise, with +x turning towards +y.
template <class Value>
struct Polygon {
  static constexpr int kCorners = 4;

  Value x[kCorners];
  Value y[kCorners];
};

// Around the origin.
template <class Value>
DRIVEOPS_INLINE Polygon<Value> rectangle(Value half_width, Value half_height) {
  return {{-half_width, half_width, half_width, -half_width}, {-half_height, -half_height, half_height, half_height}};
}

// Of a length or an area, the share that is no more than the rounding of its terms.
inline constexpr double kRoundingShare = 0x1p-47;

// The edge from a corner to the next.
template <class Value>
struct Edge {
  DRIVEOPS_INLINE Edge(const Polygon<Value>& polygon, int corner)
      : from_x(polygon.x[corner]), from_y(polygon.y[corner]), to_x(polygon.x[(corner + 1) % 4]) {
    const Value run = to_x - from_x;
    const Value rise = polygon.y[(corner + 1) % 4] - from_y;
    // An edge that is any steeper has no width to speak of, and its slope could overflow.
    slope = magnitude(run) > magnitude(rise) * 0x1p-100F ? rise / run : Value{};
  }

  [[nodiscard]] DRIVEOPS_INLINE Value left() const { return minimum(from_x, to_x); }
  [[nodiscard]] DRIVEOPS_INLINE Value right() const { return maximum(from_x, to_x); }
  [[nodiscard]] DRIVEOPS_INLINE Value y_at(Value x) const { return from_y + ((x - from_x) * slope); }

  Value from_x;
  Value from_y;
  Value to_x;
  Value slope;
};

// The bottom or top of a box in its own frame.
template <class Value>
struct LevelEdge {
  [[nodiscard]] DRIVEOPS_INLINE Value left() const { return -half_width; }
  [[nodiscard]] DRIVEOPS_INLINE Value right() const { return half_width; }
  [[nodiscard]] DRIVEOPS_INLINE Value y_at(Value /*x*/) const { return y; }

  Value half_width;
  Value y;
};

// The area between `floor` and the part of `edge` that is above it, positive if `edge` runs leftwards.
// Summed over a polygon's edges, it is the area of the polygon above `floor`.
template <class Value, class Floor>
DRIVEOPS_INLINE Value area_above(const Floor& floor, const Edge<Value>& edge) {
  const Value from = minimum(maximum(edge.from_x, floor.left()), floor.right());
  const Value to = minimum(maximum(edge.to_x, floor.left()), floor.right());
  const Value from_height = edge.y_at(from) - floor.y_at(from);
  const Value to_height = edge.y_at(to) - floor.y_at(to);
  const Value above = maximum(from_height, Value{}) + maximum(to_height, Value{});
  const Value span = magnitude(from_height) + magnitude(to_height);
  // A trapezium, or a triangle on the share of the width where the edge is above.
  return (from - to) * 0.5F * (both(above > 0, above < span) ? above / span * above : above);
}

// A box is what lies above its bottom and not above its top.
template <class Value>
DRIVEOPS_INLINE Value area_within_box(const Polygon<Value>& polygon, Value half_width, Value half_height) {
  Value area{};
  DRIVEOPS_UNROLL_CORNERS
  for (int corner = 0; corner < 4; ++corner) {
    const Edge<Value> edge(polygon, corner);
    area += area_above(LevelEdge<Value>{half_width, -half_height}, edge) -
            area_above(LevelEdge<Value>{half_width, half_height}, edge);
  }
  return area;
}

// Likewise, a polygon is what lies above its edges that run rightwards and not above the others.
template <class Value>
DRIVEOPS_INLINE Value area_within(const Polygon<Value>& polygon, const Polygon<Value>& window) {
  const Edge<Value> edges[4] = {{polygon, 0}, {polygon, 1}, {polygon, 2}, {polygon, 3}};
  Value area{};
  DRIVEOPS_UNROLL_CORNERS
  for (int corner = 0; corner < 4; ++corner) {
    const Edge<Value> floor(window, corner);
    const Value above = (area_above(floor, edges[0]) + area_above(floor, edges[1])) +
                        (area_above(floor, edges[2]) + area_above(floor, edges[3]));
    area += floor.to_x > floor.from_x ? above : -above;
  }
  return area;
}

// How far a corner of `polygon` is on the inner side of an edge of `window`, times that edge's length.
template <class Value>
DRIVEOPS_INLINE Value depth_within(const Polygon<Value>& window, int side, const Polygon<Value>& polygon, int corner) {
  const Value run = window.x[(side + 1) % 4] - window.x[side];
  const Value rise = window.y[(side + 1) % 4] - window.y[side];
  return (run * (polygon.y[corner] - window.y[side])) - (rise * (polygon.x[corner] - window.x[side]));
}

// What lies within a polygon of an edge that goes from 0 to 1. Where it is on the polygon's border it counts half,
// the mean of the derivatives on its two sides.
template <class Value>
struct EdgePart {
  Value length;
  Value moment;  // the length times its mean position
};

// Of the edge of `own` from corner `from`, in a convex window. `extent` is about the largest coordinate.
template <class Value>
DRIVEOPS_INLINE EdgePart<Value> part_within_convex(const Polygon<Value>& own, int from, const Polygon<Value>& window,
                                                   Value extent) {
  const auto one = splat<Value>(1);
  Value enters{};
  Value leaves = one;
  Value weight = one;
  DRIVEOPS_UNROLL_CORNERS
  for (int side = 0; side < 4; ++side) {
    const Value run = window.x[(side + 1) % 4] - window.x[side];
    const Value rise = window.y[(side + 1) % 4] - window.y[side];
    const Value from_depth = depth_within(window, side, own, from);
    const Value to_depth = depth_within(window, side, own, (from + 1) % 4);
    const Value rounding = (magnitude(run) + magnitude(rise)) * extent * kRoundingShare;
    const Value distance = maximum(magnitude(from_depth), magnitude(to_depth));
    const auto from_outside = both(distance > rounding, from_depth < 0);
    const auto to_outside = both(distance > rounding, to_depth < 0);
    const Value crossing = from_depth / (from_depth - to_depth);
    enters = from_outside ? maximum(enters, to_outside ? one : crossing) : enters;
    leaves = to_outside ? minimum(leaves, from_outside ? Value{} : crossing) : leaves;
    weight = distance < rounding ? splat<Value>(0.5) : weight;
  }
  const Value length = maximum(leaves - enters, Value{}) * weight;
  return {length, length * (enters + leaves) * 0.5};
}

// The same in any window, at more cost. The edge's line enters or leaves it wherever a side passes over it, and by half
// at a corner that is on it. No side's direction is asked for, so one between two corners that nearly meet does no
// harm.
template <class Value>
DRIVEOPS_INLINE EdgePart<Value> part_within(const Polygon<Value>& own, int from, const Polygon<Value>& window,
                                            Value extent) {
  const Value run = own.x[(from + 1) % 4] - own.x[from];
  const Value rise = own.y[(from + 1) % 4] - own.y[from];
  const Value square = (run * run) + (rise * rise);
  const Value per_square = square > std::numeric_limits<LaneOf<Value>>::min() ? 1 / square : Value{};
  const Value along_x = run * per_square;  // so that depths and positions are in lengths of the edge
  const Value along_y = rise * per_square;
  const Value rounding = (magnitude(along_x) + magnitude(along_y)) * extent * kRoundingShare;
  Value depths[4];
  Value sides[4];      // 1/2 on the inner side of the line, 0 on it, and -1/2
  Value positions[4];  // along it
  DRIVEOPS_UNROLL_CORNERS
  for (int corner = 0; corner < 4; ++corner) {
    const Value x = window.x[corner] - own.x[from];
    const Value y = window.y[corner] - own.y[from];
    const Value depth = (along_x * y) - (along_y * x);
    sides[corner] = depth > rounding ? splat<Value>(0.5) : depth < -rounding ? splat<Value>(-0.5) : Value{};
    depths[corner] = sides[corner] == 0 ? Value{} : depth;
    positions[corner] = (along_x * x) + (along_y * y);
  }
  EdgePart<Value> part{};
  DRIVEOPS_UNROLL_CORNERS
  for (int side = 0; side < 4; ++side) {
    const int next = (side + 1) % 4;
    const Value share = sides[side] == sides[next] ? Value{} : depths[side] / (depths[side] - depths[next]);
    const Value crossing = clamp_value(positions[side] + (share * (positions[next] - positions[side])), 0, 1);
    const Value before = (sides[next] - sides[side]) * crossing;
    part.length += before;
    part.moment += before * crossing;
  }
  return {part.length, part.moment * 0.5};
}

// The gradient for the corners of `own`, of `overlap_weight` times its overlap with another polygon plus `area_weight`
// times its area. An area grows by as much as its border moves outwards, so the overlap follows the parts of own's
// edges that lie in the other: `part_of(corner)` is that of the edge from a corner.
template <class Value, class PartOf>
DRIVEOPS_INLINE Polygon<Value> corner_gradients(const Polygon<Value>& own, Value overlap_weight, Value area_weight,
                                                const PartOf& part_of) {
  Polygon<Value> gradients{};
  DRIVEOPS_UNROLL_CORNERS
  for (int from = 0; from < 4; ++from) {
    const int to = (from + 1) % 4;
    const EdgePart<Value> part = part_of(from);
    const Value to_share = (part.moment * overlap_weight) + (area_weight * 0.5);
    const Value from_share = (part.length * overlap_weight) + area_weight - to_share;
    const Value outward_x = own.y[to] - own.y[from];  // as long as the edge
    const Value outward_y = own.x[from] - own.x[to];
    gradients.x[from] += from_share * outward_x;
    gradients.y[from] += from_share * outward_y;
    gradients.x[to] += to_share * outward_x;
    gradients.y[to] += to_share * outward_y;
  }
  return gradients;
}

}  // namespace driveops
