// What one query looks for. Each search keeps the k points that are least by rank and then by row.
//
// `rank(position)` is a squared distance or 0 for a point that counts, and infinite or NaN for one that does not.
// `rank(box)` is at most that of any point in the box, and infinite if there is none.
#pragma once

#include <cstdint>

#include "driveops/points/tree/distance.h"

namespace driveops {

template <class Value, class Row>
DRIVEOPS_INLINE ConditionOf<Value> precedes(Value rank, Row row, Value other_rank, Row other_row) {
  return either(rank < other_rank, both(rank == other_rank, row < other_row));
}

template <class Value>
DRIVEOPS_INLINE Value rank_if(ConditionOf<Value> counts) {
  return counts ? Value{} : splat<Value>(kInfinite<LaneOf<Value>>);
}

// The dense tensors and the settings from which each query's region is made.
template <class Real>
struct Queries {
  const Real* positions;  // the centres in the tree's columns, of which there are three at most
  const Real* centres;
  const Real* points;
  const Real* rotations;
  int64_t num_columns;
  Real squared_radius;
  Real squared_min_radius;
  Real least_height;
  Real greatest_height;
};

template <class Real>
struct Nearest {
  static constexpr bool kRanksByDistance = true;
  static constexpr bool kTakesMoreColumns = false;

  DRIVEOPS_INLINE Nearest(const Queries<Real>& queries, int64_t query)
      : centre(position_of(queries.positions, minimum<int64_t>(queries.num_columns, 3), query)) {}

  template <class Shape>
  [[nodiscard]] DRIVEOPS_INLINE auto rank(const Shape& shape) const {
    return squared_distance(centre, shape);
  }

  // Whether it is worth a search.
  [[nodiscard]] DRIVEOPS_INLINE bool is_valid() const { return is_finite(centre); }

  Position<Real> centre;
};

template <class Real>
struct Ball : Nearest<Real> {
  static constexpr bool kRanksByDistance = false;
  static constexpr bool kTakesMoreColumns = true;

  DRIVEOPS_INLINE Ball(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query), queries(queries), query(query) {}

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value rank(const Position<Value>& point) const {
    const Value distance = squared_distance(this->centre, point);
    return rank_if<Value>(both(distance < queries.squared_radius,  //
                               either(distance >= queries.squared_min_radius, distance == 0)));
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value rank(const Box<Value>& box) const {
    const Value least = squared_distance(this->centre, box);
    if (queries.squared_min_radius == 0) return rank_if<Value>(least < queries.squared_radius);
    const auto leaves_the_hollow = greatest_squared_distance(this->centre, box) >= queries.squared_min_radius;
    return rank_if<Value>(both(least < queries.squared_radius, either(leaves_the_hollow, least == 0)));
  }

  // Whether the tree, which knows three columns, leaves `confirms` to decide on each point that it finds.
  [[nodiscard]] DRIVEOPS_INLINE bool has_more_columns() const { return queries.num_columns > 3; }

  // `value_in(column)` is of one point, or of a vector of them.
  template <class ValueIn>
  [[nodiscard]] DRIVEOPS_INLINE auto confirms(const ValueIn& value_in) const {
    decltype(value_in(0)) sum{};
    for (int64_t column = 0; column < queries.num_columns; ++column) {
      const auto difference = value_in(column) - queries.centres[(query * queries.num_columns) + column];
      sum += difference * difference;
    }
    return sum < queries.squared_radius;
  }

  Queries<Real> queries;
  int64_t query;
};

template <class Real>
struct Cylinder : Nearest<Real> {
  static constexpr bool kRanksByDistance = false;

  DRIVEOPS_INLINE Cylinder(const Queries<Real>& queries, int64_t query)
      : Nearest<Real>(queries, query),
        squared_radius(queries.squared_radius),
        least_height(queries.least_height),
        greatest_height(queries.greatest_height) {
    for (int entry = 0; entry < 9; ++entry) axes[entry % 3].at[entry / 3] = queries.rotations[(9 * query) + entry];
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_valid() const {
    return is_finite(this->centre) && is_finite(axes[0]) && is_finite(axes[1]) && is_finite(axes[2]);
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value rank(const Position<Value>& point) const {
    const Value height = along(0, point);
    return rank_if<Value>(both(squared_length(along(1, point), along(2, point), Value{}) < squared_radius,
                               both(height > least_height, height < greatest_height)));
  }

  // From the corners that lie least and most far along each axis. That is exact for any matrix, rotation or not.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value rank(const Box<Value>& box) const {
    const auto gap = [&](int axis) DRIVEOPS_INLINE_LAMBDA {
      return maximum(maximum(Value{}, least_along(axis, box.low, box.high)), -least_along(axis, box.high, box.low));
    };
    // An overflow gives NaN, which rules nothing out.
    const auto misses =
        either(least_along(0, box.low, box.high) >= greatest_height, least_along(0, box.high, box.low) <= least_height);
    const auto reaches =
        both(squared_length(gap(1), gap(2), Value{}) < squared_radius, box.low.at[0] <= box.high.at[0]);
    return misses ? splat<Value>(kInfinite<Real>) : rank_if<Value>(reaches);
  }

 private:
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value along(int axis, const Position<Value>& point) const {
    const auto term = [&](int column) DRIVEOPS_INLINE_LAMBDA {
      return (point.at[column] - this->centre.at[column]) * axes[axis].at[column];
    };
    return term(0) + term(1) + term(2);
  }

  // With `low` and `high` swapped it is the most.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value least_along(int axis, const Position<Value>& low,
                                                  const Position<Value>& high) const {
    const auto side = [&](int column) DRIVEOPS_INLINE_LAMBDA {
      return axes[axis].at[column] < 0 ? high.at[column] : low.at[column];
    };
    return along(axis, Position<Value>{{side(0), side(1), side(2)}});
  }

 public:
  Position<Real> axes[3];
  Real squared_radius;
  Real least_height;
  Real greatest_height;
};

}  // namespace driveops
