// Operators on images, in the buffers that their plans ask for.
#include "driveops/camera/attention/attention.h"
#include "driveops/camera/bev_pool/bev_pool.h"
#include "driveops/camera/bev_pool_weighted/bev_pool_weighted.h"
#include "driveops/camera/border_align/border_align.h"
#include "driveops/camera/deform_conv2d/deform_conv2d.h"
#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"
#include "driveops/camera/depth_weighted_attention/depth_weighted_attention.h"
#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"
#include "driveops/camera/lift_splat/lift_splat.h"
#include "driveops/camera/multi_view_sample/multi_view_sample.h"
#include "driveops/camera/roi_align/roi_align.h"
#include "driveops/core/cpu_context.h"
#include "driveops/core/planner.h"
#include "support/harness.h"
#include "support/plans.h"

namespace driveops::testing {
namespace {

constexpr DType kHalf = DType::kFloat16;
constexpr DType kIndex = DType::kInt64;

TEST(bev_pools_run_as_planned) {
  Random random(0);
  const Tensor feats = uniform(random, kHalf, {50, 9});
  const Tensor coords = uniform(random, kIndex, {50, 4}, 0, 1);
  expect_output_as_planned([&](Context& context) { return bev_pool(context, feats, coords, {2, 2, 5, 7}); });

  const Tensor depth = uniform(random, kHalf, {50});
  const Tensor index = uniform(random, kIndex, {80}, 0, 49);
  expect_output_as_planned(
      [&](Context& context) { return bev_pool_weighted(context, {feats, depth, index, index, index}, {2, 1, 5, 7}); });
}

TEST(frustums_run_as_planned) {
  Random random(0);
  const Tensor feats = uniform(random, kHalf, {1, 1, 9, 3, 4});
  const Tensor depth = uniform(random, kHalf, {1, 1, 5, 3, 4});
  const Tensor cells = uniform(random, kIndex, depth.sizes, -1, 59);
  const Tensor bins = uniform(random, kHalf, {5}, 1, 3);
  const Tensor identity(Array(kHalf, {1, 1, 4, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}));
  const FrustumGeometry rig{bins, identity, identity, {}, {}, {3, 4}, {0, 0, 0, 8, 8, 4}, {2, 5, 6}};
  expect_output_as_planned([&](Context& context) { return frustum_cells(context, rig, {3, 4}); });
  expect_output_as_planned([&](Context& context) { return frustum_pool(context, {feats, depth, cells}, {2, 5, 6}); });
  expect_runs_as_planned([&](Context& context, StateResults state) {
    const Splatted result = lift_splat(context, feats, depth, rig);
    state({{"grid", result.grid}, {"cells", result.cells}});
  });
}

TEST(attention_runs_as_planned) {
  Random random(0);
  const Tensor value = uniform(random, kHalf, {2, 14, 2, 9});
  const Tensor depth = uniform(random, kHalf, {2, 14, 2, 4});
  const Tensor shapes(Array(kIndex, {2, 2}, {3, 4, 1, 2}));
  const Tensor starts(Array(kIndex, {2}, {0, 12}));
  const Tensor weights = uniform(random, kHalf, {2, 7, 2, 2, 3});
  for (const Attention kind : {Attention::kDeformable, Attention::kGeometricKernel}) {
    const Tensor at = uniform(random, kind == Attention::kDeformable ? kHalf : kIndex, {2, 7, 2, 2, 3, 2}, 0, 1);
    expect_output_as_planned(
        [&](Context& context) { return attention(context, {kind, value, shapes, starts, at, weights}); });
  }
  const Tensor at = uniform(random, kHalf, {2, 7, 2, 2, 3, 3}, 0, 1);
  expect_output_as_planned(
      [&](Context& context) { return depth_weighted_attention(context, {value, depth, shapes, starts, at, weights}); });
}

TEST(deformable_aggregation_runs_as_planned) {
  Random random(0);
  const Tensor features = uniform(random, kHalf, {2, 14, 6});
  const Tensor shapes(Array(kIndex, {1, 2, 2}, {3, 4, 1, 2}));
  const Tensor starts(Array(kIndex, {1, 2}, {0, 12}));
  const Tensor at = uniform(random, kHalf, {2, 7, 3, 1, 2}, 0, 1);
  const Tensor weights = uniform(random, kHalf, {2, 7, 3, 1, 2, 2});
  expect_output_as_planned(
      [&](Context& context) { return deformable_aggregation(context, {features, shapes, starts, at, weights}); });
}

TEST(multi_view_sample_runs_as_planned) {
  Random random(0);
  const Tensor map(random.array(kHalf, {2, 3, 4, 5, 9}), Strides::kReversed);
  const Tensor at = uniform(random, kHalf, {2, 7, 3, 3}, 0, 1);
  const Tensor weights = uniform(random, kHalf, {2, 7, 3, 2});
  expect_output_as_planned(
      [&](Context& context) { return multi_view_sample(context, {{{map, map}, 2}, at, weights}); });
}

TEST(deform_conv2d_runs_as_planned) {
  Random random(0);
  const Tensor offset = uniform(random, kHalf, {2, 8, 4, 5});
  for (const int64_t num_channels : {2, 20}) {  // by planes, and by rows
    const Tensor input = uniform(random, kHalf, {2, num_channels, 5, 6});
    const Tensor weight = uniform(random, kHalf, {7, num_channels, 2, 2});
    expect_output_as_planned([&](Context& context) { return deform_conv2d(context, {input, offset, weight, {}, {}}); });
  }
}

TEST(grid_sample_3d_runs_as_planned) {
  Random random(0);
  const Tensor grid = uniform(random, kHalf, {2, 2, 3, 5, 3});
  for (const int64_t num_channels : {3, 20}) {  // by plane, and by line
    for (const Strides order : {Strides::kContiguous, Strides::kChannelsLast}) {
      const Tensor input(random.array(kHalf, {2, num_channels, 3, 4, 5}), order);
      expect_output_as_planned([&](Context& context) { return grid_sample_3d(context, input, grid, {}); });
    }
  }
}

TEST(crops_run_as_planned) {
  Random random(0);
  const Tensor input = uniform(random, kHalf, {2, 8, 12, 9});
  const Tensor rotated = uniform(random, kHalf, {7, 6}, 0, 1.9);
  const Tensor upright = uniform(random, kHalf, {7, 5}, 0, 1.9);
  const Tensor boxes = uniform(random, kHalf, {2, 7, 4}, 0, 9);
  expect_output_as_planned([&](Context& context) { return roi_align_rotated(context, input, rotated, {2, 3}, {6}); });
  for (const Reduction mode : {Reduction::kMean, Reduction::kMax}) {
    expect_runs_as_planned([&](Context& context, StateResults state) {
      const RoiCrops result = roi_align(context, input, upright, {2, 3}, {6}, mode);
      state({{"crops", result.crops}, {"winners", result.winners}});
    });
  }
  expect_runs_as_planned([&](Context& context, StateResults state) {
    const BorderMaxima result = border_align(context, input, boxes, 3);
    state({{"maxima", result.maxima}, {"winners", result.winners}});
  });
}

// These choose their tiles or their path by the number of rows.
TEST(camera_plans_never_shrink_as_rows_are_added) {
  const CpuContext device(5);
  const auto expect_growth = [&](FunctionRef<void(Context&, int64_t)> call) {
    for (int64_t rows = 0, most = 0; rows < 100000; rows += 1 + (rows / 20)) {
      Planner planner(device);
      call(planner, rows);
      EXPECT(planner.scratch_bytes() >= most);
      most = planner.scratch_bytes();
    }
  };
  expect_growth([](Context& context, int64_t rows) {
    bev_pool(context, placeholder(kHalf, {rows, 32}), placeholder(kIndex, {rows, 4}), {1, 1, 50, 50});
  });
  expect_growth([](Context& context, int64_t rows) {
    grid_sample_3d(context, placeholder(kHalf, {40, 16, 8, 64, 64}), placeholder(kHalf, {40, 1, 1, rows, 3}), {});
  });
  expect_growth([](Context& context, int64_t rows) {
    roi_align_rotated(context, placeholder(kHalf, {1, 4, 9, 9}), placeholder(kHalf, {rows, 6}), {30, 30}, {});
  });
}

}  // namespace
}  // namespace driveops::testing
