#include <cmath>

#include "driveops/camera/bev_pool_weighted/bev_pool_weighted.h"
#include "driveops/camera/lift_splat/lift_splat.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// The same points go to both operators: as frustums, and as index vectors.
TEST(depth_weighted_poolings_match_the_definition) {
  for_each_seed(50, [](Random& random) {
    const DType dtype = random.floating_type();
    const int64_t batch = random.size(2), cameras = random.size(2), channels = random.channels(), bins = random.size(3);
    const int64_t height = random.size(4), width = random.size(random.pick({3, 37})), pixels = height * width;
    const Dims grid{random.size(2), random.size(2), random.size(5)};
    const Array feats = random.array(dtype, {batch, cameras, channels, height, width});
    const Array depth = random.array(dtype, {batch, cameras, bins, height, width});
    const int64_t count = depth.sizes.product(), num_cells = grid.product();
    Array cells(random.index_type(), depth.sizes), feat_index(random.index_type(), {count}),
        depth_index(random.index_type(), {count});
    Array cell_index(random.index_type(), {count}), rows(dtype, {batch * cameras * pixels, channels});
    Array output(dtype, {batch, channels, grid[0], grid[1], grid[2]}), to_rows(dtype, rows.sizes),
        to_depth(dtype, {count});
    const Tensor grad_output = random.gradient(dtype, output.sizes);
    const Array upstream(grad_output);

    for (int64_t p = 0; p < count; ++p) {
      const int64_t image = p / pixels / bins, row = (image * pixels) + (p % pixels), b = image / cameras;
      const double fresh = random.one_in(8) ? random.pick({-2.0, -0x1p32, -0x1p63}) : random.integer(-1, num_cells - 1);
      const double cell = cells.values[p] = p >= width && !random.one_in(3) ? cells.values[p - width] : fresh;
      const bool kept = cell >= 0;
      feat_index.values[p] = kept ? row : -7;
      depth_index.values[p] = kept ? p : 0x1p40;
      cell_index.values[p] = kept ? (b * num_cells) + cell : random.pick<double>({-1, -0x1p32});
      for (int64_t c = 0; kept && c < channels; ++c) {
        const int64_t element = (((b * channels) + c) * num_cells) + cell;
        rows[{row, c}] = feats.values[(((image * channels) + c) * pixels) + (p % pixels)];
        output.values[element] += depth.values[p] * rows[{row, c}];
        to_rows[{row, c}] += depth.values[p] * upstream.values[element];
        to_depth.values[p] += rows[{row, c}] * upstream.values[element];
      }
    }

    const auto any = [&](const Array& array) { return random.with_any_strides(array); };
    const Tensor stored[] = {
        any(feats),      any(depth),       any(cells),     any(rows), any({dtype, {count}, depth.values}),
        any(feat_index), any(depth_index), any(cell_index)};
    const Frustums frustums{stored[0], stored[1], stored[2]};
    const WeightedPoolInputs points{stored[3], stored[4], stored[5], stored[6], stored[7]};
    const bool needs_feats = !random.one_in(4), needs_depth = !random.one_in(4);
    const auto results = results_for_any_threads([&](Context& context) {
      const auto first = frustum_pool_backward(context, grad_output, frustums, needs_feats, needs_depth);
      const auto second = bev_pool_weighted_backward(context, grad_output, points, needs_feats, needs_depth);
      return std::vector{frustum_pool(context, frustums, grid),
                         first.feats,
                         first.depth,
                         bev_pool_weighted(context, points, {batch, grid[0], grid[1], grid[2]}),
                         second.feats,
                         second.depth};
    });
    expect_close("frustum_pool", results[0], output, dtype);
    expect_gradient("its feats", needs_feats, results[1],
                    {dtype, {batch, cameras, height, width, channels}, to_rows.values}, dtype);
    expect_gradient("its depth", needs_depth, results[2], {dtype, depth.sizes, to_depth.values}, dtype);
    expect_close("bev_pool_weighted", results[3], output, dtype);
    expect_gradient("feats", needs_feats, results[4], to_rows, dtype);
    expect_gradient("depth", needs_depth, results[5], to_depth, dtype);
  });
}

// Pixel (v, u) at depth d lies at x = u * d / 2 and y = v * d / 4 - 1, all exactly.
TEST(frustum_cells_follow_a_pinhole_camera) {
  const std::vector<double> bins{0.5, 1, 3, kNan, kInfinity, 1e300};
  const Tensor depth_bins(Array(DType::kFloat64, {6}, bins));
  const Tensor intrinsics(Array(DType::kFloat16, {1, 1, 3, 3}, {2, 0, 0, 0, 4, 0, 0, 0, 1}));
  const Tensor pose(Array(DType::kFloat32, {1, 1, 4, 4}, {1, 0, 0, 0, 0, 1, 0, -1, 0, 0, 1, 0, 0, 0, 0, 1}));
  const std::vector<double> range{0, 0, 0, 16, 2, 4};
  for (const Rounding rounding : {Rounding::kFloor, Rounding::kTruncate}) {
    Array expected(DType::kInt32, {1, 1, 6, 5, 19});
    for (int64_t p = 0; p < std::ssize(expected.values); ++p) {
      const int64_t v = p / 19 % 5;
      const double d = bins[p / 19 / 5], x = std::floor(p % 19 * d / 2), z = std::floor(d / 2);
      const double y = rounding == Rounding::kFloor ? std::floor((v * d / 4) - 1) : std::trunc((v * d / 4) - 1);
      expected.values[p] = x < 16 && y >= 0 && y < 2 && z < 2 ? (((z * 2) + y) * 16) + x : -1;
    }
    const FrustumGeometry geometry{depth_bins, intrinsics, pose, {}, {}, {5, 19}, range, {2, 2, 16}, rounding};
    expect_equal("cells",
                 result_for_any_threads([&](Context& context) { return frustum_cells(context, geometry, {5, 19}); }),
                 expected);
  }
}

}  // namespace
}  // namespace driveops::testing
