// The search region of one query. Every search is a top-k: it keeps the k smallest points by key and then by row.
//
// `key(position)` is a squared distance or 0 for a point in the region, and infinite or NaN for one outside. `key(box)`
// is a lower bound on that of any point in the box, and infinite if there is none.
#pragma once

#include <cstdint>

#include "driveops/points/bvh/distance.h"

namespace driveops {

template <class Value, class Row>
DRIVEOPS_INLINE ConditionOf<Value> precedes(Value key, Row row, Value other_key, Row other_row) {
  return either(key < other_key, both(key == other_key, row < other_row));
}

template <class Value>
DRIVEOPS_INLINE Value key_if(ConditionOf<Value> is_hit) {
  return is_hit ? Value{} : splat<Value>(kInf<LaneOf<Value>>);
}

// The dense tensors and the settings from which each query's region is made.
template <class Real>
struct Queries {
  const Real* positions;  // the centres in the BVH's columns, of which there are three at most
  const Real* centres;
  const Real* points;
  const Real* rotations;
  int64_t num_columns;
  Real squared_radius;
  Real squared_min_radius;
  Real min_height;
  Real max_height;
  Real half_size;
};

// `value_in(column)` is of one point, or of a vector of them.
template <class Real, class ValueIn>
DRIVEOPS_INLINE auto squared_distance(const Real* centre, int64_t num_columns, const ValueIn& value_in) {
  decltype(value_in(0)) sum{};
  for (int64_t column = 0; column < num_columns; ++column) {
    const auto difference = value_in(column) - centre[column];
    sum += difference * difference;
  }
  return sum;
}

template <class Real>
DRIVEOPS_INLINE bool is_finite(const Real* row, int64_t num_columns) {
  bool is_so = true;
  for (int64_t column = 0; column < num_columns; ++column) is_so = both(is_so, row[column] * 0 == 0);
  return is_so;
}

template <class Real>
struct Nearest {
  static constexpr bool kSortsByDistance = true;
  static constexpr bool kKeysAreLowerBounds = false;
  static constexpr bool kAllowsExtraColumns = false;

  DRIVEOPS_INLINE Nearest(const Queries<Real>& queries, int64_t query)
      : centre(position_of(queries.positions, minimum<int64_t>(queries.num_columns, 3), query)) {}

  template <class Shape>
  [[nodiscard]] DRIVEOPS_INLINE auto key(const Shape& shape) const {
    return squared_distance(centre, shape);
  }

  // An invalid query has no neighbours, and needs no search.
  [[nodiscard]] DRIVEOPS_INLINE bool is_valid() const { return is_finite(centre); }

  Position<Real> centre;
};

// For more than three columns. `key` is of the BVH's three, and a point's own is its `full_key`.
template <class Real>
struct WideNearest : Nearest<Real> {
  static constexpr bool kKeysAreLowerBounds = true;

  DRIVEOPS_INLINE WideNearest(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query),
        full_centre(queries.centres + (query * queries.num_columns)),
        num_columns(queries.num_columns) {}

  [[nodiscard]] DRIVEOPS_INLINE bool is_valid() const { return is_finite(full_centre, num_columns); }

  template <class ValueIn>
  [[nodiscard]] DRIVEOPS_INLINE auto full_key(const ValueIn& value_in) const {
    return squared_distance(full_centre, num_columns, value_in);
  }

  const Real* full_centre;
  int64_t num_columns;
};

template <class Real>
struct Ball : Nearest<Real> {
  static constexpr bool kSortsByDistance = false;
  static constexpr bool kAllowsExtraColumns = true;

  DRIVEOPS_INLINE Ball(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query), queries(queries), query(query) {}

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Position<Value>& point) const {
    const Value distance = squared_distance(this->centre, point);
    return key_if<Value>(both(distance < queries.squared_radius,  //
                              either(distance >= queries.squared_min_radius, distance == 0)));
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Box<Value>& box) const {
    const Value min_distance = squared_distance(this->centre, box);
    if (queries.squared_min_radius == 0) return key_if<Value>(min_distance < queries.squared_radius);
    const auto reaches_min_radius = max_squared_distance(this->centre, box) >= queries.squared_min_radius;
    return key_if<Value>(both(min_distance < queries.squared_radius, either(reaches_min_radius, min_distance == 0)));
  }

  // If so, the BVH only finds candidates by three columns, and `confirms` tests each on all of them.
  [[nodiscard]] DRIVEOPS_INLINE bool has_extra_columns() const { return queries.num_columns > 3; }

  template <class ValueIn>
  [[nodiscard]] DRIVEOPS_INLINE auto confirms(const ValueIn& value_in) const {
    return squared_distance(queries.centres + (query * queries.num_columns), queries.num_columns, value_in) <
           queries.squared_radius;
  }

  Queries<Real> queries;
  int64_t query;
};

// Axis-aligned, with its border. `half_size` is finite, or it would reach a box without points.
template <class Real>
struct Cube : Nearest<Real> {
  static constexpr bool kSortsByDistance = false;

  DRIVEOPS_INLINE Cube(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query), half_size(queries.half_size) {}

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Position<Value>& point) const {
    const auto is_near = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      return magnitude(point.at[axis] - this->centre.at[axis]) <= half_size;
    };
    return key_if<Value>(both(is_near(0), both(is_near(1), is_near(2))));
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Box<Value>& box) const {
    const auto gap = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      return maximum(box.low.at[axis] - this->centre.at[axis], this->centre.at[axis] - box.high.at[axis]);
    };
    return key_if<Value>(maximum(gap(0), maximum(gap(1), gap(2))) <= half_size);
  }

  Real half_size;
};

template <class Real>
struct Cylinder : Nearest<Real> {
  static constexpr bool kSortsByDistance = false;

  DRIVEOPS_INLINE Cylinder(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query),
        squared_radius(queries.squared_radius),
        min_height(queries.min_height),
        max_height(queries.max_height) {
    for (int entry = 0; entry < 9; ++entry) axes[entry % 3].at[entry / 3] = queries.rotations[(9 * query) + entry];
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_valid() const {
    return is_finite(this->centre) && is_finite(axes[0]) && is_finite(axes[1]) && is_finite(axes[2]);
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Position<Value>& point) const {
    const Value height = along(0, point);
    return key_if<Value>(both(squared_length(along(1, point), along(2, point), Value{}) < squared_radius,
                              both(height > min_height, height < max_height)));
  }

  // From the extreme corners along each axis. That is exact for any matrix, rotation or not.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value key(const Box<Value>& box) const {
    const auto gap = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      return maximum(maximum(Value{}, min_along(axis, box.low, box.high)), -min_along(axis, box.high, box.low));
    };
    // An overflow gives NaN, which prunes nothing.
    const auto misses =
        either(min_along(0, box.low, box.high) >= max_height, min_along(0, box.high, box.low) <= min_height);
    const auto reaches =
        both(squared_length(gap(1), gap(2), Value{}) < squared_radius, box.low.at[0] <= box.high.at[0]);
    return misses ? splat<Value>(kInf<Real>) : key_if<Value>(reaches);
  }

 private:
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value along(int axis, const Position<Value>& point) const {
    const auto term = [&](int column) DRIVEOPS_INLINE_LAMBDA {
      return (point.at[column] - this->centre.at[column]) * axes[axis].at[column];
    };
    return term(0) + term(1) + term(2);
  }

  // With `low` and `high` swapped it is the maximum.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value min_along(int axis, const Position<Value>& low,
                                                const Position<Value>& high) const {
    const auto side = [&](int column) DRIVEOPS_INLINE_LAMBDA {
      return axes[axis].at[column] < 0 ? high.at[column] : low.at[column];
    };
    return along(axis, Position<Value>{{side(0), side(1), side(2)}});
  }

 public:
  Position<Real> axes[3];
  Real squared_radius;
  Real min_height;
  Real max_height;
};

}  // namespace driveops
