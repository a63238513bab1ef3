// Exact neighbour searches around each query, among the points of its own cloud.
//
// A squared distance is (dx^2 + dy^2) + dz^2, and so on for more columns, with each step rounded to float32, or to
// float64 if either tensor has that type. A radius is rounded likewise and then squared. A point or query that is not
// finite has no neighbours and is none, and so is a pair whose squared distance overflows. Indices are int64, and count
// as Clouds says.
#pragma once

#include <cstdint>
#include <span>

#include "driveops/core/context.h"
#include "driveops/points/clouds.h"

namespace driveops {

struct SearchInputs {
  Clouds points;   // with 3 columns, unless a search takes any number
  Clouds queries;  // as many clouds, given in the same way: M stands for their [M] or [B, M]
};

struct NearestPoints {
  TensorView squared_distances;  // [M, k], in float32 or float64
  TensorView indices;            // [M, k]
};

// The k nearest neighbours, by ascending distance and then by index. Missing ones are -1, at an infinite distance.
// There may be any number of columns.
NearestPoints knn(Context& context, const SearchInputs& inputs, int64_t k);

// [M, num_samples]: the lowest indices with a distance of 0, or from `min_radius` up to but not at `radius`. The first
// of them fills the rest, and without any they are -1.
TensorView ball_query(Context& context, const SearchInputs& inputs, double radius, int64_t num_samples,
                      double min_radius);

// The same for the points strictly inside a cylinder. `rotations` [M, 3, 3] has the cylinder's axes as its columns, the
// first along its height. `height_range` is the minimum and the maximum height over the query.
TensorView cylinder_query(Context& context, const SearchInputs& inputs, const TensorView& rotations, double radius,
                          std::span<const double> height_range, int64_t num_samples);

// [2, E]: a row of queries and a row of points that are nearer than `radius`, both as rows of the flattened tensors,
// sorted by query and then by point. Each query takes its first `max_neighbors`. There may be any number of columns. If
// `padded`, E is `max_neighbors` for each query, and -1 follows the last pair. Otherwise CUDA synchronizes. If
// `inclusive`, a point at exactly `radius` counts too.
//
// A plan's E is the number of queries times `max_neighbors` or, if that is more and there is no padding, times the most
// points that a cloud can have. So plan with a limit.
TensorView radius_pairs(Context& context, const SearchInputs& inputs, double radius, int64_t max_neighbors, bool padded,
                        bool inclusive = false);

// The same for the points whose x, y and z each differ from the query's by at most `half_size`. It and the differences
// are rounded as a distance is.
TensorView cube_pairs(Context& context, const SearchInputs& inputs, double half_size, int64_t max_neighbors,
                      bool padded);

}  // namespace driveops
