// Operators on points, in the buffers that their plans ask for.
#include <array>

#include "driveops/core/cpu_context.h"
#include "driveops/core/planner.h"
#include "driveops/points/chamfer_distance/chamfer_distance.h"
#include "driveops/points/furthest_point_sample/furthest_point_sample.h"
#include "driveops/points/group_points/group_points.h"
#include "driveops/points/neighbours/neighbours.h"
#include "driveops/points/rank_in_group/rank_in_group.h"
#include "driveops/points/rays/rays.h"
#include "driveops/points/splat_gaussians/splat_gaussians.h"
#include "driveops/points/vector_pool/vector_pool.h"
#include "driveops/points/voxel_query/voxel_query.h"
#include "support/harness.h"
#include "support/plans.h"

namespace driveops::testing {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kHalf = DType::kFloat16;
constexpr DType kIndex = DType::kInt64;

// Two clouds, of which the first has a single point.
struct Stacked {
  Stacked(Random& random, int64_t num_rows, int64_t num_columns)
      : points(uniform(random, kHalf, {num_rows, num_columns})),
        counts(Array(kIndex, {2}, {1, static_cast<double>(num_rows - 1)})) {}

  [[nodiscard]] Clouds clouds() const { return {points, counts}; }

  Tensor points;
  Tensor counts;
};

// Few points are scanned, and many get a sorted BVH.
constexpr std::array<int64_t, 2> kCloudSizes{40, 1100};

TEST(nearest_neighbours_run_as_planned) {
  Random random(0);
  for (const int64_t num_points : kCloudSizes) {
    for (const int64_t num_columns : {3, 5, 12}) {
      const Stacked points(random, num_points, num_columns);
      const Stacked queries(random, 50, num_columns);
      for (const int64_t k : {2, 130}) {
        expect_runs_as_planned([&](Context& context, StateResults state) {
          const NearestPoints found = knn(context, {points.clouds(), queries.clouds()}, k);
          state({{"squared_distances", found.squared_distances}, {"indices", found.indices}});
        });
      }
      expect_runs_as_planned([&](Context& context, StateResults state) {
        const ChamferResults results = chamfer_distance(context, {points.clouds(), queries.clouds()});
        state({{"distances", results.distances}, {"argmax", results.argmax}});
      });
    }
  }
}

TEST(searches_of_regions_run_as_planned) {
  Random random(0);
  const Stacked queries(random, 50, 3);
  const Tensor rotations = uniform(random, kHalf, {50, 3, 3});
  const std::array heights{-0.5, 0.5};
  for (const int64_t num_points : kCloudSizes) {
    const Stacked points(random, num_points, 3);
    const SearchInputs inputs{points.clouds(), queries.clouds()};
    for (const int64_t k : {2, 40}) {
      expect_output_as_planned([&](Context& context) { return ball_query(context, inputs, 0.8, k, 0); });
      expect_output_as_planned(
          [&](Context& context) { return cylinder_query(context, inputs, rotations, 1, heights, k); });
      expect_output_as_planned([&](Context& context) { return radius_pairs(context, inputs, 0.8, k, true); });
      expect_output_as_planned([&](Context& context) { return cube_pairs(context, inputs, 0.8, k, false); });
    }
    expect_output_as_planned([&](Context& context) { return radius_pairs(context, inputs, 9, kUnlimited, false); });
  }
}

TEST(a_plan_bounds_the_pairs_by_the_limit_or_the_cloud) {
  const CpuContext cpu(1);
  Planner planner(cpu);
  const SearchInputs inputs{{placeholder(kFloat, {2, 30, 3}), {}}, {placeholder(kFloat, {2, 5, 3}), {}}};
  EXPECT(radius_pairs(planner, inputs, 1, 8, false).sizes == Dims{2, 80});
  EXPECT(radius_pairs(planner, inputs, 1, kUnlimited, false).sizes == Dims{2, 300});
  EXPECT(radius_pairs(planner, inputs, 1, 40, true).sizes == Dims{2, 400});
  const Clouds huge{placeholder(kFloat, {int64_t{1} << 30, 3}), {}};
  expect_refusal("max_neighbors must be small enough",
                 [&] { radius_pairs(planner, {huge, huge}, 1, kUnlimited, false); });
}

TEST(sampling_and_grouping_run_as_planned) {
  Random random(0);
  const Stacked points(random, 300, 3);
  const Tensor sample_counts(Array(kIndex, {2}, {3, 47}));
  const Tensor distances = uniform(random, kHalf, {2, 20, 20}, 0, 1);
  const Tensor indices = uniform(random, kIndex, {9, 3}, -1, 299);
  const Tensor weights = uniform(random, kHalf, {9, 3});
  expect_output_as_planned(
      [&](Context& context) { return furthest_point_sample(context, points.clouds(), 50, sample_counts); });
  expect_output_as_planned(
      [&](Context& context) { return furthest_point_sample_from_distances(context, distances, 5); });
  expect_output_as_planned([&](Context& context) { return group_points(context, points.points, indices); });
  expect_output_as_planned(
      [&](Context& context) { return interpolate_points(context, {points.points, indices, weights}); });
}

TEST(rank_in_group_runs_as_planned) {
  Random random(0);
  for (const double highest : {5999.0, 1e15}) {  // the most counters, and a sort
    const Tensor groups = uniform(random, kIndex, {1000}, 0, highest);
    expect_output_as_planned([&](Context& context) { return rank_in_group(context, groups); });
  }
}

TEST(rays_and_gaussians_run_as_planned) {
  Random random(0);
  const Tensor origins = uniform(random, kFloat, {2, 9, 3}, 0, 4);
  const Tensor directions = uniform(random, kFloat, {2, 9, 3});
  const Tensor grid = uniform(random, kFloat, {2, 4, 5, 6}, 0, 1);
  expect_output_as_planned([&](Context& context) { return render_rays(context, {origins, directions, grid}); });
  expect_runs_as_planned([&](Context& context, StateResults state) {
    const RayHits results = cast_rays(context, {origins, directions, grid}, 0.8);
    state({{"distances", results.distances}, {"voxels", results.voxels}, {"hits", results.hits}});
  });

  const Tensor precisions = uniform(random, kFloat, {2, 9, 3, 3}, 0, 0.1);
  const Tensor opacities = uniform(random, kFloat, {2, 9}, 0, 1);
  const Tensor windows = uniform(random, kIndex, {2, 9, 6}, -2, 10);
  const Tensor points = uniform(random, kFloat, {9, 6, 5, 3});
  const SplatInputs gaussians{directions, origins, precisions, opacities, windows, points, true};
  expect_output_as_planned([&](Context& context) { return splat_gaussians(context, gaussians); });
}

TEST(vector_pool_and_voxel_query_run_as_planned) {
  Random random(0);
  const Tensor points = uniform(random, kHalf, {12, 3});
  const Tensor pairs = uniform(random, kIndex, {2, 60}, -1, 11);
  expect_runs_as_planned([&](Context& context, StateResults state) {
    const PooledCells pooled =
        vector_pool(context, points, {points, points, pairs, {}, 1, {2, 2, 2}}, CellPooling::kMean);
    state({{"features", pooled.features},
           {"offsets", pooled.offsets},
           {"counts", pooled.counts},
           {"cells", pooled.cells}});
  });

  const Tensor coords = uniform(random, kIndex, {12, 4}, -1, 1);
  const Tensor grid = uniform(random, kIndex, {2, 3, 3, 3}, -5, 11);
  expect_output_as_planned(
      [&](Context& context) { return voxel_query(context, {points, points, coords, grid}, {1, 1, 1}, 1, 4); });
}

}  // namespace
}  // namespace driveops::testing
