#include "driveops/points/neighbours/neighbours.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "driveops/points/neighbours/kernels.h"

namespace driveops {
namespace {

SearchProblem checked_problem(const Context& context, const Checker& check, const SearchInputs& inputs,
                              const Axis& columns, RegionKind kind, int64_t k) {
  return {inputs, check_search(context, check, inputs, columns, "queries", "query_counts"), kind, k};
}

void check_radius(const Checker& check, const char* name, double radius) {
  if (std::isnan(radius) || radius < 0) check.fail(name, "at least 0", number_text(radius));
}

// In the problem's arithmetic. A ball holds what is below this, so the next number includes the border. That
// must not be a denormal, which a processor may be set to read as 0.
double squared(const SearchProblem& problem, double radius, bool inclusive = false) {
  double bound = 0;
  dispatch_real(problem.real, [&]<class Real>() {
    const Real square = static_cast<Real>(radius) * static_cast<Real>(radius);
    bound = inclusive ? std::max(std::nextafter(square, kInf<Real>), std::numeric_limits<Real>::min()) : square;
  });
  return bound;
}

NearestPoints find(Context& context, const Checker& check, const char* count_name, const SearchProblem& problem) {
  check.integer(count_name, problem.k, 0);
  const Dims sizes = problem.inputs.queries.sizes_per_row(problem.k);
  check.addressable(count_name, sizes);
  NearestPoints results;
  const bool has_distances = problem.kind == RegionKind::kNearest;
  if (has_distances) results.squared_distances = new_output(context, "squared_distances", problem.real, sizes);
  results.indices = new_output(context, has_distances ? "indices" : kOnlyResult, DType::kInt64, sizes);
  if (sizes.product() > 0) DRIVEOPS_KERNEL(context, find_neighbours)(context, problem, results);
  return results;
}

TensorView find_pairs(Context& context, const Checker& check, SearchProblem problem, int64_t max_neighbors,
                      bool padded) {
  const bool is_limited = max_neighbors != kUnlimited;
  if (is_limited) check.integer("max_neighbors", max_neighbors, 0);
  if (padded && !is_limited) check.fail("max_neighbors", "given for a padded result", "no limit");
  const int64_t num_queries = problem.inputs.queries.num_rows();
  if (padded) check.addressable("max_neighbors", {2, num_queries, max_neighbors});
  problem.k = is_limited ? std::min(max_neighbors, kMaxRows) : kMaxRows;
  if (context.is_planning()) check.addressable("max_neighbors", {2, num_queries, most_neighbours(problem)});

  if (num_queries == 0 || problem.k == 0) return new_output(context, DType::kInt64, {2, 0});
  TensorView pairs;
  DRIVEOPS_KERNEL(context, radius_pairs)(context, problem, padded ? num_queries * max_neighbors : kUnlimited, pairs);
  return pairs;
}

}  // namespace

DType check_search(const Context& context, const Checker& check, const SearchInputs& inputs, const Axis& columns,
                   const char* queries_name, const char* counts_name) {
  const auto& [points, queries] = inputs;
  if (points.counts.has_value() != queries.counts.has_value()) {
    check.fail(std::string("point_counts and ") + counts_name, "given together",
               points.counts ? "only the first" : "only the second");
  }
  check_clouds(context, check, "points", "point_counts", points, columns);
  const Axis batch{"B", points.num_clouds()};
  const Axis same_columns = columns.size == Axis::kAnySize ? Axis{columns.name, points.num_columns()} : columns;
  if (points.is_batched()) {
    check.floating(queries_name, queries.points, {batch, "M", same_columns});
  } else {
    check.floating(queries_name, queries.points, {"M", same_columns});
  }
  if (queries.counts) check.indices(counts_name, *queries.counts, {batch});
  check_clouds(context, check, queries_name, counts_name, queries, same_columns);
  if (points.num_columns() == 0) check.fail("points", "of 1 column or more", points.points.sizes.to_string());
  return std::max(real_dtype(points.points.dtype), real_dtype(queries.points.dtype));
}

NearestPoints knn(Context& context, const SearchInputs& inputs, int64_t k) {
  const Checker check("knn");
  return find(context, check, "k", checked_problem(context, check, inputs, "D", RegionKind::kNearest, k));
}

TensorView ball_query(Context& context, const SearchInputs& inputs, double radius, int64_t num_samples,
                      double min_radius) {
  const Checker check("ball_query");
  SearchProblem problem = checked_problem(context, check, inputs, 3, RegionKind::kBall, num_samples);
  check_radius(check, "min_radius", min_radius);
  if (std::isnan(radius) || radius <= min_radius) {
    check.fail("radius", "above min_radius, which is " + number_text(min_radius), number_text(radius));
  }
  problem.squared_radius = squared(problem, radius);
  problem.squared_min_radius = squared(problem, min_radius);
  return find(context, check, "num_samples", problem).indices;
}

TensorView cylinder_query(Context& context, const SearchInputs& inputs, const TensorView& rotations, double radius,
                          std::span<const double> height_range, int64_t num_samples) {
  const Checker check("cylinder_query");
  SearchProblem problem = checked_problem(context, check, inputs, 3, RegionKind::kCylinder, num_samples);
  const Axis queries{"M", inputs.queries.most_points()};
  if (inputs.queries.is_batched()) {
    check.floating("rotations", rotations, {{"B", inputs.queries.num_clouds()}, queries, 3, 3});
  } else {
    check.floating("rotations", rotations, {queries, 3, 3});
  }
  check_radius(check, "radius", radius);
  const bool rises = height_range.size() == 2 && height_range[0] < height_range[1];
  if (!rises) check.fail("height_range", "a number and a greater one", numbers_text(height_range));
  problem.squared_radius = squared(problem, radius);
  problem.min_height = height_range[0];
  problem.max_height = height_range[1];
  problem.rotations = rotations;
  return find(context, check, "num_samples", problem).indices;
}

TensorView radius_pairs(Context& context, const SearchInputs& inputs, double radius, int64_t max_neighbors, bool padded,
                        bool inclusive) {
  const Checker check("radius_pairs");
  SearchProblem problem = checked_problem(context, check, inputs, "D", RegionKind::kBall, 0);
  check_radius(check, "radius", radius);
  problem.squared_radius = squared(problem, radius, inclusive);
  return find_pairs(context, check, problem, max_neighbors, padded);
}

TensorView cube_pairs(Context& context, const SearchInputs& inputs, double half_size, int64_t max_neighbors,
                      bool padded) {
  const Checker check("cube_pairs");
  SearchProblem problem = checked_problem(context, check, inputs, 3, RegionKind::kCube, 0);
  check_radius(check, "half_size", half_size);
  dispatch_real(problem.real, [&]<class Real>() {
    problem.half_size = static_cast<Real>(std::min<double>(half_size, std::numeric_limits<Real>::max()));
  });
  return find_pairs(context, check, problem, max_neighbors, padded);
}

}  // namespace driveops
