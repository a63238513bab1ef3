#include "driveops/driveops.h"
#include "support/harness.h"
#include "support/plans.h"

namespace driveops::testing {
namespace {

constexpr DType kReal = DType::kFloat32;

VoxelInputs in_a_grid(const TensorView& points) {
  return {{points, std::nullopt}, {0.1, 0.1, 0.2}, {0, 0, 0, 1, 1, 1}};
}

TEST(voxels_run_as_planned) {
  Random random(0);
  const Tensor points = uniform(random, kReal, {2000, 4}, -0.1, 1.1);
  const Tensor indices = uniform(random, DType::kInt32, {2000}, -1, 50);
  const Tensor cells = uniform(random, DType::kInt32, {2000, 4}, 0, 7);
  const Tensor offsets(Array(DType::kInt64, {4}, {0, 5, 5, 2000}));
  const VoxelInputs inputs = in_a_grid(points);
  expect_output_as_planned([&](Context& on) { return voxel_coords(on, inputs); });
  expect_output_as_planned([&](Context& on) { return scatter_pillars(on, points, cells, {2, 8, 8}); });
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const auto [rows, voxels, coords, num_points] = voxelize(on, inputs, 3, {});
    state({{"indices", rows}, {"voxels", voxels}, {"coords", coords}, {"num_points", num_points}});
  });
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const Voxels voxels = voxelize_dynamic(on, inputs, {300, true});
    state({{"indices", voxels.indices}, {"coords", voxels.coords}, {"num_points", voxels.num_points}});
  });
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const ReducedVoxels reduced = voxel_reduce(on, points, indices, 50, Reduction::kMax);
    state({{"features", reduced.features}, {"record", reduced.record}});
  });
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const ReducedSegments reduced = segment_reduce(on, points, offsets, SegmentMode::kMax, true);
    state({{"features", reduced.features}, {"argmax", reduced.argmax}});
  });
}

TEST(sparse_layers_run_as_planned) {
  Random random(0);
  CpuContext cpu(1);
  const Tensor points = uniform(random, kReal, {200, 3}, 0, 1);
  const Sites sites{voxelize_dynamic(cpu, in_a_grid(points), {}).coords, {5, 10, 10}};
  const Tensor features = uniform(random, kReal, {sites.coords.sizes[0], 5});
  const Tensor weight = uniform(random, kReal, {6, 27, 5});
  const SparseWindow window{{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}};
  const TensorView rules = strided_rules(cpu, sites, window).rules;
  expect_output_as_planned([&](Context& on) { return submanifold_rules(on, sites, {3, 3, 3}, {1, 1, 1}); });
  expect_output_as_planned([&](Context& on) { return group_rules(on, rules); });
  expect_output_as_planned([&](Context& on) { return inverse_rules(on, rules, features.sizes[0]); });
  expect_output_as_planned([&](Context& on) { return sparse_conv(on, {features, rules, weight, std::nullopt}); });
  expect_output_as_planned([&](Context& on) { return sparse_avg_pool(on, features, rules); });
  for (const bool transposed : {false, true}) {
    expect_runs_as_planned([&](Context& on, StateResults state) {
      const StridedRules layer =
          transposed ? transposed_rules(on, sites, window, {0, 0, 0}) : strided_rules(on, sites, window);
      state({{"coords", layer.coords}, {"rules", layer.rules}});
    });
  }
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const PooledSites pooled = sparse_max_pool(on, features, rules);
    state({{"features", pooled.features}, {"winners", pooled.winners}});
  });
}

}  // namespace
}  // namespace driveops::testing
