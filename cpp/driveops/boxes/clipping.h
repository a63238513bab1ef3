// The intersection area of two simple polygons by signed trapezoid decomposition, and its gradient, for every operator
// and device. A Value is a double or a vector of them, or in a floating-point filter a float or a FloatPair.
//
// The area is a sum over pairs of edges, each clipped to the other's range of x. Unlike Sutherland-Hodgman clipping, it
// never decides which edges cross or sorts vertices, so the error stays at rounding level even where edges coincide.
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

// A length or an area below this fraction of its terms is rounding noise.
inline constexpr double kRelativeRounding = 0x1p-47;

// The edge from a corner to the next.
template <class Value>
struct Edge {
  DRIVEOPS_INLINE Edge(const Polygon<Value>& polygon, int corner)
      : from_x(polygon.x[corner]), from_y(polygon.y[corner]), to_x(polygon.x[(corner + 1) % 4]) {
    const Value run = to_x - from_x;
    const Value rise = polygon.y[(corner + 1) % 4] - from_y;
    // A steeper edge has negligible width, and its slope could overflow.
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
struct HorizontalEdge {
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
  // A trapezoid, or a triangle over the fraction of the width where the edge is above.
  return (from - to) * 0.5F * (both(above > 0, above < span) ? above / span * above : above);
}

// A box is what lies above its bottom and not above its top.
template <class Value>
DRIVEOPS_INLINE Value area_within_box(const Polygon<Value>& polygon, Value half_width, Value half_height) {
  Value area{};
  DRIVEOPS_UNROLL_CORNERS
  for (int corner = 0; corner < 4; ++corner) {
    const Edge<Value> edge(polygon, corner);
    area += area_above(HorizontalEdge<Value>{half_width, -half_height}, edge) -
            area_above(HorizontalEdge<Value>{half_width, half_height}, edge);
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

// The signed distance of a corner of `polygon` from an edge of `window`, positive inside, times that edge's length.
template <class Value>
DRIVEOPS_INLINE Value signed_distance(const Polygon<Value>& window, int side, const Polygon<Value>& polygon,
                                      int corner) {
  const Value run = window.x[(side + 1) % 4] - window.x[side];
  const Value rise = window.y[(side + 1) % 4] - window.y[side];
  return (run * (polygon.y[corner] - window.y[side])) - (rise * (polygon.x[corner] - window.x[side]));
}

// The part of an edge, parameterised from 0 to 1, that lies within a polygon. A part on the polygon's boundary counts
// half, which is the mean of the two one-sided derivatives.
template <class Value>
struct ClippedEdge {
  Value length;
  Value moment;  // the length times its mean position
};

// Cyrus-Beck clipping of own's edge from corner `from` to a convex window. `extent` is about the largest coordinate.
template <class Value>
DRIVEOPS_INLINE ClippedEdge<Value> clip_edge_convex(const Polygon<Value>& own, int from, const Polygon<Value>& window,
                                                    Value extent) {
  const auto one = splat<Value>(1);
  Value t_enter{};
  Value t_exit = one;
  Value weight = one;
  DRIVEOPS_UNROLL_CORNERS
  for (int side = 0; side < 4; ++side) {
    const Value run = window.x[(side + 1) % 4] - window.x[side];
    const Value rise = window.y[(side + 1) % 4] - window.y[side];
    const Value from_distance = signed_distance(window, side, own, from);
    const Value to_distance = signed_distance(window, side, own, (from + 1) % 4);
    const Value rounding = (magnitude(run) + magnitude(rise)) * extent * kRelativeRounding;
    const Value distance = maximum(magnitude(from_distance), magnitude(to_distance));
    const auto from_outside = both(distance > rounding, from_distance < 0);
    const auto to_outside = both(distance > rounding, to_distance < 0);
    const Value crossing = from_distance / (from_distance - to_distance);
    t_enter = from_outside ? maximum(t_enter, to_outside ? one : crossing) : t_enter;
    t_exit = to_outside ? minimum(t_exit, from_outside ? Value{} : crossing) : t_exit;
    weight = distance < rounding ? splat<Value>(0.5) : weight;
  }
  const Value length = maximum(t_exit - t_enter, Value{}) * weight;
  return {length, length * (t_enter + t_exit) * 0.5};
}

// The same for any simple window, at more cost, by signed crossings: the edge's line enters or leaves the window
// wherever a side crosses it, and by half at a corner that is on it. No side's direction is used, so a degenerate side
// does no harm.
template <class Value>
DRIVEOPS_INLINE ClippedEdge<Value> clip_edge(const Polygon<Value>& own, int from, const Polygon<Value>& window,
                                             Value extent) {
  const Value run = own.x[(from + 1) % 4] - own.x[from];
  const Value rise = own.y[(from + 1) % 4] - own.y[from];
  const Value square = (run * run) + (rise * rise);
  const Value per_square = square > std::numeric_limits<LaneOf<Value>>::min() ? 1 / square : Value{};
  const Value along_x = run * per_square;  // so that distances and positions are in lengths of the edge
  const Value along_y = rise * per_square;
  const Value rounding = (magnitude(along_x) + magnitude(along_y)) * extent * kRelativeRounding;
  Value distances[4];
  Value sides[4];      // 1/2 on the inner side of the line, 0 on it, and -1/2
  Value positions[4];  // along it
  DRIVEOPS_UNROLL_CORNERS
  for (int corner = 0; corner < 4; ++corner) {
    const Value x = window.x[corner] - own.x[from];
    const Value y = window.y[corner] - own.y[from];
    const Value distance = (along_x * y) - (along_y * x);
    sides[corner] = distance > rounding ? splat<Value>(0.5) : distance < -rounding ? splat<Value>(-0.5) : Value{};
    distances[corner] = sides[corner] == 0 ? Value{} : distance;
    positions[corner] = (along_x * x) + (along_y * y);
  }
  ClippedEdge<Value> clipped{};
  DRIVEOPS_UNROLL_CORNERS
  for (int side = 0; side < 4; ++side) {
    const int next = (side + 1) % 4;
    const Value fraction = sides[side] == sides[next] ? Value{} : distances[side] / (distances[side] - distances[next]);
    const Value crossing = clamp_value(positions[side] + (fraction * (positions[next] - positions[side])), 0, 1);
    const Value before = (sides[next] - sides[side]) * crossing;
    clipped.length += before;
    clipped.moment += before * crossing;
  }
  return {clipped.length, clipped.moment * 0.5};
}

// The gradient with respect to the corners of `own`, of `overlap_weight` times its overlap with another polygon plus
// `area_weight` times its area. It is a boundary integral of the outward motion, so the overlap's term runs over the
// parts of own's edges that lie in the other polygon: `clip(corner)` is that of the edge from a corner.
template <class Value, class Clip>
DRIVEOPS_INLINE Polygon<Value> corner_gradients(const Polygon<Value>& own, Value overlap_weight, Value area_weight,
                                                const Clip& clip) {
  Polygon<Value> gradients{};
  DRIVEOPS_UNROLL_CORNERS
  for (int from = 0; from < 4; ++from) {
    const int to = (from + 1) % 4;
    const ClippedEdge<Value> clipped = clip(from);
    const Value to_weight = (clipped.moment * overlap_weight) + (area_weight * 0.5);
    const Value from_weight = (clipped.length * overlap_weight) + area_weight - to_weight;
    const Value outward_x = own.y[to] - own.y[from];  // as long as the edge
    const Value outward_y = own.x[from] - own.x[to];
    gradients.x[from] += from_weight * outward_x;
    gradients.y[from] += from_weight * outward_y;
    gradients.x[to] += to_weight * outward_x;
    gradients.y[to] += to_weight * outward_y;
  }
  return gradients;
}

}  // namespace driveops
