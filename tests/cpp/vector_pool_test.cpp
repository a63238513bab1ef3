#include "driveops/points/vector_pool/vector_pool.h"

#include <algorithm>
#include <cmath>

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// The cube has 3 by 3 by 3 cells of side 2.
constexpr double kHalfSize = 3;
constexpr int64_t kCells = 27;

void draw_integers(Random& random, Array& array, int64_t limit) {
  for (double& value : array.values) value = random.integer(-limit, limit);
}

// Some are padding, and half of the draws are sorted by query.
Array draw_pairs(Random& random, int64_t num_queries, int64_t num_points) {
  Array pairs(random.index_type(), {2, random.size(700)});
  for (int64_t pair = 0; pair < pairs.sizes[1]; ++pair) {
    pairs[{0, pair}] = random.integer(-1, num_queries - 1);
    pairs[{1, pair}] = random.integer(-1, num_points - 1);
  }
  const auto padding_last = [](double query) { return query < 0 ? HUGE_VAL : query; };
  if (random.one_in(2))
    std::ranges::sort(pairs.values.begin(), pairs.values.begin() + pairs.sizes[1], {}, padding_last);
  return pairs;
}

int64_t cell_of(const Array& points, int64_t point, const Array& queries, int64_t query) {
  if (point < 0 || query < 0) return -1;
  int64_t cell = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const double offset = points[{point, axis}] - queries[{query, axis}];
    if (std::abs(offset) > kHalfSize) return -1;
    cell = (3 * cell) + (offset >= -1 ? 1 : 0) + (offset >= 1 ? 1 : 0);
  }
  return cell;
}

// On small integers, whose sums are exact.
TEST(vector_pool_equals_a_loop_over_pairs) {
  for_each_seed(30, [](Random& random) {
    const DType dtype = random.one_in(2) ? DType::kFloat32 : DType::kFloat64;
    const CellPooling mode = random.one_in(2) ? CellPooling::kSum : CellPooling::kFirst;
    Array points(random.floating_type(), {random.size(40), 3});
    Array queries(random.floating_type(), {random.size(6), 3});
    Array features(dtype, {points.sizes[0], random.size(20)});
    Array upstream(dtype, {queries.sizes[0], kCells, features.sizes[1]});
    for (Array* array : {&points, &queries, &features, &upstream}) draw_integers(random, *array, 3);
    const Array pairs = draw_pairs(random, queries.sizes[0], points.sizes[0]);

    Array pooled(dtype, upstream.sizes);
    Array counts(DType::kInt32, {queries.sizes[0], kCells});
    Array cells(DType::kInt32, {pairs.sizes[1]});
    Array gradient(dtype, features.sizes);
    for (int64_t pair = 0; pair < pairs.sizes[1]; ++pair) {
      const auto query = static_cast<int64_t>(pairs[{0, pair}]);
      const auto point = static_cast<int64_t>(pairs[{1, pair}]);
      const int64_t cell = cell_of(points, point, queries, query);
      const bool is_taken = cell >= 0 && (mode == CellPooling::kSum || counts[{query, cell}] == 0);
      cells.values[pair] = is_taken ? cell : -1;
      if (!is_taken) continue;
      ++counts[{query, cell}];
      for (int64_t channel = 0; channel < features.sizes[1]; ++channel) {
        pooled[{query, cell, channel}] += features[{point, channel}];
        gradient[{point, channel}] += upstream[{query, cell, channel}];
      }
    }

    const Tensor inputs[] = {random.with_any_strides(points), random.with_any_strides(queries),
                             random.with_any_strides(pairs), random.with_any_strides(features),
                             random.with_any_strides(upstream)};
    const Neighbourhoods neighbourhoods{inputs[0], inputs[1], inputs[2], {}, kHalfSize, {3, 3, 3}};
    const std::vector<Array> actual = results_for_any_threads([&](Context& context) {
      const PooledCells results = vector_pool(context, inputs[3], neighbourhoods, mode);
      return std::vector{results.features, results.counts, results.cells,
                         vector_pool_backward(context, inputs[4], neighbourhoods, mode)};
    });
    expect_equal("features", actual[0], pooled);
    expect_equal("counts", actual[1], counts);
    expect_equal("cells", actual[2], cells);
    expect_equal("gradient", actual[3], gradient);
  });
}

}  // namespace
}  // namespace driveops::testing
