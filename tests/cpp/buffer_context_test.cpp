#include <array>

#include "driveops/driveops.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/plans.h"

namespace driveops::testing {
namespace {

SparseWindow halving() { return {{3, 3}, {2, 2}, {1, 1}, {1, 1}}; }

TEST(scratch_is_free_once_all_later_blocks_are) {
  const Bytes memory(256);
  ScratchStack stack(memory.span.data(), 256);
  const Allocation first = stack.allocate(1);
  const Allocation second = stack.allocate(65);
  EXPECT(second.data == &memory.span[64]);
  stack.release(first);
  expect_refusal("at least 257 bytes, got 256", [&] { stack.allocate(65); });
  stack.release(second);
  EXPECT(stack.peak_bytes() == 192);
  EXPECT(stack.allocate(256).data == memory.span.data());
}

TEST(a_plan_bounds_the_outputs_by_the_sites_and_by_the_grid) {
  const CpuContext cpu(1);
  Planner planner(cpu);
  const TensorView coords = placeholder(DType::kInt32, {10, 3});
  EXPECT(strided_rules(planner, {coords, {100, 100}}, halving()).rules.sizes == Dims{9, 40});
  EXPECT(strided_rules(planner, {coords, {6, 6}}, halving()).rules.sizes == Dims{9, 9});
  EXPECT(strided_rules(planner, {coords, {6, 6}}, halving(), 5).coords.sizes == Dims{5, 3});
  EXPECT(planner.results().size() == 6);
  expect_refusal("coords must be", [&] { strided_rules(planner, {coords, {6}}, halving()); });
}

// Each plan takes the bounds of the one before it.
TEST(one_plan_serves_every_smaller_frame_without_allocating) {
  constexpr int64_t kMaxPoints = 6000;
  VoxelInputs inputs{{}, {0.01, 0.01, 1}, {0, 0, 0, 1, 1, 1}};
  const auto encode = [&](Context& context, const TensorView& points) {
    inputs.clouds.points = points;
    const Voxels voxels = voxelize_dynamic(context, inputs, {});
    const auto means = voxel_reduce(context, points, voxels.indices, voxels.coords.sizes[0], Reduction::kMean);
    const SparseWindow window{{1, 3, 3}, {1, 2, 2}, {0, 1, 1}, {1, 1, 1}};
    return sparse_avg_pool(context, means.features,
                           strided_rules(context, {voxels.coords, {1, 100, 100}}, window).rules);
  };
  CpuContext cpu(3);
  Planner planner(cpu);
  encode(planner, placeholder(DType::kFloat32, {kMaxPoints, 3}));
  const Bytes scratch(planner.scratch_bytes());
  const Bytes results(planner.result_bytes());
  BufferContext context(cpu, scratch.span, results.span);
  for_each_seed(12, [&](Random& random) {
    const auto count = random.pick<int64_t>({0, 1, kMaxPoints, random.integer(2, kMaxPoints)});
    const Tensor points = uniform(random, DType::kFloat32, {count, 3}, 0, random.pick({0.1, 1.0, 2.0}));
    const int64_t before = count_allocations();
    context.release_results();
    const TensorView encoded = encode(context, points);
    EXPECT(count_allocations() == before);
    const TensorView expected = encode(cpu, points);
    EXPECT(count_allocations() > before);
    expect_equal("encoded", Array(encoded), Array(expected));
  });
}

// Its threads run nothing, so results would be left unwritten.
TEST(a_planner_is_refused_where_a_run_is_meant) {
  const CpuContext cpu(1);
  Planner planner(cpu);
  const Bytes memory(64);
  expect_refusal("device must be", [&] { const BufferContext context(planner, memory.span, memory.span); });
  const TensorView boxes = placeholder(DType::kFloat32, {4, 5});
  const TensorView gradient = placeholder(DType::kFloat32, {4, 4});
  expect_refusal("only forward functions", [&] { box_iou_backward(planner, gradient, boxes, boxes, {}, true, true); });
}

TEST(a_placeholder_whose_bytes_would_overflow_is_refused) {
  expect_refusal("under 2^48 elements", [] { placeholder(DType::kFloat32, {int64_t{1} << 62, 4}); });
}

// The first rows of each sample of a buffer are not contiguous, although all of them are.
TEST(a_plan_of_a_slice_covers_the_slices_of_a_batch) {
  Random random(0);
  const Tensor points = uniform(random, DType::kFloat32, {2, 100, 3}, 0, 1);
  const auto voxelize_first = [](Context& context, TensorView buffer, int64_t count) {
    buffer.sizes[1] = count;
    return voxelize_dynamic(context, {{buffer, std::nullopt}, {0.1, 0.1, 0.1}, {0, 0, 0, 1, 1, 1}}, {}).coords;
  };
  CpuContext cpu(1);
  Planner planner(cpu);
  voxelize_first(planner, placeholder(DType::kFloat32, {2, 101, 3}), 100);
  const Bytes scratch(planner.scratch_bytes());
  const Bytes results(planner.result_bytes());
  for (const int64_t count : {1, 99, 100}) {
    BufferContext context(cpu, scratch.span, results.span);
    expect_equal("coords", Array(voxelize_first(context, points, count)), Array(voxelize_first(cpu, points, count)));
  }
}

TEST(buffers_that_are_small_misaligned_or_missing_are_refused) {
  CpuContext cpu(1);
  const std::array<int32_t, 3> site{0, 1, 1};
  const Sites sites{view_of(site.data(), {1, 3}), {6, 6}};
  const Bytes scratch(4096);
  const Bytes coords(48);
  const Bytes rules(144);
  const auto refuse = [&](std::string_view part, BufferContext&& context) {
    expect_refusal(part, [&] { strided_rules(context, sites, halving()); });
  };
  refuse("scratch must be as large as a Planner says", {cpu, scratch.span.first(64), rules.span});
  refuse("results must be as large as a Planner says", {cpu, scratch.span, rules.span});
  refuse("none for rules", {cpu, scratch.span, {{"coords", coords.span}, {"rulebook", rules.span}}});
  refuse("rules must be as large as a Planner says, which is at least 144 bytes, got 143",
         {cpu, scratch.span, {{"coords", coords.span}, {"rules", rules.span.first(143)}}});
  expect_refusal("64-byte boundary", [&] { const BufferContext context(cpu, scratch.span.subspan(16), rules.span); });

  BufferContext context(cpu, scratch.span, {{"rules", rules.span}, {"coords", coords.span}});
  strided_rules(context, sites, halving());
  expect_refusal("until release_results()", [&] { strided_rules(context, sites, halving()); });
  context.release_results();
  EXPECT(strided_rules(context, sites, halving()).rules.data == rules.span.data());
}

}  // namespace
}  // namespace driveops::testing
