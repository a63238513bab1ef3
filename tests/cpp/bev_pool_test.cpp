#include "driveops/camera/bev_pool/bev_pool.h"

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// Columns h, w, d, b. Some rows are just outside the grid, and some so far that a narrowed index would be inside.
Array random_coords(Random& random, int64_t num_rows, const Dims& grid) {
  const int64_t limits[4] = {grid[2], grid[3], grid[1], grid[0]};
  Array coords(random.index_type(), {num_rows, 4});
  for (size_t index = 0; index < coords.values.size(); ++index) {
    const int64_t limit = limits[index % 4];
    coords.values[index] = random.one_in(20) ? random.pick<double>({-1, 1.0 * limit, 0x1p32, -0x1p32, 0x1p63, -0x1p63})
                                             : random.integer(0, limit - 1);
  }
  return coords;
}

void check_both_passes(Random& random, int64_t num_rows, int64_t num_channels, const Dims& grid) {
  const DType dtype = random.floating_type();
  const Array feats = random.array(dtype, {num_rows, num_channels});
  const Array coords = random_coords(random, num_rows, grid);
  Array output(dtype, {grid[0], num_channels, grid[1], grid[2], grid[3]});
  const Tensor grad_output = random.gradient(dtype, output.sizes);
  const Array upstream(grad_output);

  Array grad_feats(dtype, feats.sizes);
  Array reads(dtype, feats.sizes);
  for (int64_t row = 0; row < num_rows; ++row) {
    const auto index = [&](int column, int64_t size) {
      const double value = coords[{row, column}];
      return value >= 0 && value < size ? static_cast<int64_t>(value) : -1;
    };
    const int64_t h = index(0, grid[2]), w = index(1, grid[3]), d = index(2, grid[1]), b = index(3, grid[0]);
    if (h < 0 || w < 0 || d < 0 || b < 0) continue;
    for (int64_t c = 0; c < num_channels; ++c) {
      output[{b, c, d, h, w}] += feats[{row, c}];
      grad_feats[{row, c}] = upstream[{b, c, d, h, w}];
      reads[{row, c}] = 1;
    }
  }

  const Tensor stored_feats = random.with_any_strides(with_unread_poisoned(feats, reads));
  const Tensor stored_coords = random.with_any_strides(coords);
  const auto results = results_for_any_threads([&](Context& context) {
    return std::vector{bev_pool(context, stored_feats, stored_coords, grid),
                       bev_pool_backward(context, grad_output, stored_coords)};
  });
  expect_close("output", results[0], output, dtype);
  expect_equal("grad_feats", results[1], grad_feats);
}

TEST(bev_pool_matches_the_definition) {
  for_each_seed(100, [](Random& random) {
    const Dims grid{random.size(3), random.size(2), random.size(7), random.size(11)};
    const int64_t num_rows = random.size(random.pick({5, 200}));
    check_both_passes(random, num_rows, random.channels(), grid);
  });
}

TEST(bev_pool_sums_crowded_cells_in_full_precision) {
  for_each_seed(8, [](Random& random) { check_both_passes(random, 3000, 3, {1, 1, 2, 1}); });
}

TEST(bev_pool_handles_grids_of_many_tiles) {
  for_each_seed(2, [](Random& random) { check_both_passes(random, 2000, 2, {1, 1, 259, 263}); });
}

TEST(bev_pool_sums_rows_in_their_order) {
  const Tensor feats(Array(DType::kFloat64, {4, 1}, {1, 0x1p60, -0x1p60, 2}));
  const Tensor coords(Array(DType::kInt32, {4, 4}));
  const Array sum =
      result_for_any_threads([&](Context& context) { return bev_pool(context, feats, coords, {1, 1, 1, 1}); });
  EXPECT(sum.values[0] == 2);
}

}  // namespace
}  // namespace driveops::testing
