// Greedy column selection for points of more than three columns. The BVH is 3-D, and is built on the columns that keep
// the most points out of the queries' balls, judged on a sample of pairs. Without a radius they are those with the
// largest share of a pair's distance. They stay in their order, so their sum of squares never rounds above that of all
// columns, and the choice affects only the speed.
#pragma once

#include <cstdint>

#include "driveops/core/memory.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/neighbours/regions.h"

namespace driveops {

// Dense tables with the same columns.
template <class Real>
struct SearchTables {
  TensorView points;
  TensorView queries;
  CloudRows point_rows;
  CloudRows query_rows;
  Real squared_radius;  // or 0

  [[nodiscard]] DRIVEOPS_HOST_INLINE int64_t num_columns() const { return points.sizes[points.sizes.rank() - 1]; }
};

// Up to three columns, in ascending order. Those not chosen yet come last.
struct BvhColumns {
  static constexpr int64_t kUnchosen = INT64_MAX;

  [[nodiscard]] DRIVEOPS_INLINE bool has(int64_t column) const {
    return column == at[0] || column == at[1] || column == at[2];
  }

  DRIVEOPS_INLINE void add(int64_t column) {
    at[2] = maximum(at[1], column);
    at[1] = maximum(at[0], minimum(at[1], column));
    at[0] = minimum(at[0], column);
  }

  int64_t at[3] = {kUnchosen, kUnchosen, kUnchosen};
};

// A quasi-random sample of queries, each with some point of its cloud.
template <class Real>
class PairSample {
 public:
  static constexpr int64_t kMaxPairs = 512;

  struct Pair {
    const Real* query;
    const Real* point;   // the query again, if its cloud is empty
    Real inverse_scale;  // of its squared differences
  };

  DRIVEOPS_HOST_INLINE explicit PairSample(const SearchTables<Real>& tables)
      : points_(tables.points.template as<Real>()),
        queries_(tables.queries.template as<Real>()),
        point_rows_(tables.point_rows),
        query_rows_(tables.query_rows),
        num_columns_(tables.num_columns()),
        squared_radius_(tables.squared_radius) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t size() const { return minimum(kMaxPairs, query_rows_.num_rows); }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_columns() const { return num_columns_; }

  // A low-discrepancy sequence: evenly spaced rows would alias with a grid, or with a lidar's rings.
  DRIVEOPS_INLINE Pair operator[](int64_t index) const {
    const auto draw = [index](uint32_t step, int64_t count) {
      return (int64_t{static_cast<uint32_t>(index + 1) * step} * count) >> 32;
    };
    const int64_t query = draw(3242174889U, query_rows_.num_rows);
    const Range rows = point_rows_[query_rows_.cloud_of(query)];
    const Real* own = queries_ + (query * num_columns_);
    const Real* point =
        rows.size() > 0 ? points_ + ((rows.begin + draw(2447445414U, rows.size())) * num_columns_) : own;
    const auto value_in = [point](int64_t column) DRIVEOPS_INLINE_LAMBDA { return point[column]; };
    return {own, point, 1 / (squared_radius_ > 0 ? squared_radius_ : squared_distance(own, num_columns_, value_in))};
  }

  // How far the `chosen` columns are from separating a pair, up to 1. It is never 0, so that a column's score still
  // shows when they separate all of the sample.
  [[nodiscard]] DRIVEOPS_INLINE float residual(const Pair& pair, const BvhColumns& chosen) const {
    float remaining = 1;
    DRIVEOPS_UNROLL(3)
    for (const int64_t column : chosen.at) remaining -= column == BvhColumns::kUnchosen ? 0 : separation(pair, column);
    return maximum(remaining, 1.0F / kMaxPairs);
  }

  // The squared difference in one column over the pair's scale, clamped to 1 so that outliers do not dominate.
  [[nodiscard]] DRIVEOPS_INLINE float separation(const Pair& pair, int64_t column) const {
    const Real difference = pair.point[column] - pair.query[column];
    return static_cast<float>(clamp_value<Real>(difference * difference * pair.inverse_scale, 0, 1));
  }

 private:
  const Real* points_;
  const Real* queries_;
  CloudRows point_rows_;
  CloudRows query_rows_;
  int64_t num_columns_;
  Real squared_radius_;
};

// The tables' points and then their queries, projected onto the BVH's columns.
template <class Real>
class ProjectedRows {
 public:
  DRIVEOPS_HOST_INLINE ProjectedRows(const SearchTables<Real>& tables, Real* positions)
      : points_(tables.points.template as<Real>()),
        queries_(tables.queries.template as<Real>()),
        positions_(positions),
        num_points_(tables.point_rows.num_rows),
        size_(num_points_ + tables.query_rows.num_rows),
        num_columns_(tables.num_columns()) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t size() const { return size_; }

  DRIVEOPS_INLINE void write(int64_t row, const BvhColumns& columns) const {
    const Real* values =
        row < num_points_ ? points_ + (row * num_columns_) : queries_ + ((row - num_points_) * num_columns_);
    for (int axis = 0; axis < 3; ++axis) positions_[(3 * row) + axis] = values[columns.at[axis]];
  }

 private:
  const Real* points_;
  const Real* queries_;
  Real* positions_;
  int64_t num_points_;
  int64_t size_;
  int64_t num_columns_;
};

template <class Real>
using ProjectColumns = void (*)(Context&, const PairSample<Real>&, const ProjectedRows<Real>&);

// The tables themselves, or copies of three of their columns, which a device's `kProjectColumns` selects and writes.
template <class Real, ProjectColumns<Real> kProjectColumns>
class BvhPositions {
 public:
  DRIVEOPS_HOST_INLINE BvhPositions(Context& context, const SearchTables<Real>& tables)
      : copies_(context, tables.num_columns() > 3 ? 3 * (tables.point_rows.num_rows + tables.query_rows.num_rows) : 0),
        points_(tables.points),
        queries_(tables.queries) {
    if (copies_.data() == nullptr) return;
    kProjectColumns(context, PairSample<Real>(tables), ProjectedRows<Real>(tables, copies_.data()));
    points_ = view_of(copies_.data(), {tables.point_rows.num_rows, 3});
    queries_ = view_of(copies_.data() + points_.numel(), {tables.query_rows.num_rows, 3});
  }
  BvhPositions(const BvhPositions&) = delete;
  BvhPositions& operator=(const BvhPositions&) = delete;
  DRIVEOPS_HOST_INLINE ~BvhPositions() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE const TensorView& of_points() const { return points_; }
  [[nodiscard]] DRIVEOPS_HOST_INLINE const TensorView& of_queries() const { return queries_; }

 private:
  Scratch<Real> copies_;
  TensorView points_;
  TensorView queries_;
};

}  // namespace driveops
