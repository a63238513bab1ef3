#include "driveops/points/voxel_query/voxel_query.h"

#include <algorithm>
#include <cmath>

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

constexpr double kRadius = 2;

struct Scene {
  Array points;
  Array queries;
  Array coords;
  Array grid;
};

// The queries wander, and now and then jump.
Scene draw_scene(Random& random) {
  const DType dtype = random.floating_type();
  const int64_t num_queries = random.size(200);
  Scene scene{Array(dtype, {random.size(50), 3}), Array(dtype, {num_queries, 3}),
              Array(random.index_type(), {num_queries, 4}),
              Array(random.index_type(), {random.size(2), random.size(4), random.size(9), random.size(40)})};
  for (Array* positions : {&scene.points, &scene.queries}) {
    for (double& value : positions->values) value = random.one_in(40) ? kNan : random.integer(-4, 4) / 2.0;
  }
  for (double& row : scene.grid.values) row = random.one_in(2) ? -1 : random.integer(-2, scene.points.sizes[0] - 1);
  for (int64_t query = 0; query < num_queries; ++query) {
    const bool jumps = query == 0 || random.one_in(30);
    for (int axis = 0; axis < 4; ++axis) {
      scene.coords[{query, axis}] =
          jumps ? random.integer(-1, scene.grid.sizes[axis])
                : scene.coords[{query - 1, axis}] + (random.one_in(6) ? random.integer(-1, 1) : 0);
    }
    scene.coords[{query, 0}] = std::clamp<double>(scene.coords[{query, 0}], -1, scene.grid.sizes[0] - 1);
  }
  return scene;
}

// It asks of every voxel whether it is in the window.
std::vector<double> neighbours_of(const Scene& scene, int64_t query, const Dims& query_range) {
  std::vector<double> rows;
  for (int64_t voxel = 0; voxel < std::ssize(scene.grid.values); ++voxel) {
    const auto row = static_cast<int64_t>(scene.grid.values[voxel]);
    bool is_seen = row >= 0;
    int64_t rest = voxel;
    for (int axis = 3; axis >= 0 && is_seen; rest /= scene.grid.sizes[axis--]) {
      const double steps = std::abs((rest % scene.grid.sizes[axis]) - scene.coords[{query, axis}]);
      is_seen = steps <= (axis == 0 ? 0 : query_range[axis - 1]);
    }
    if (!is_seen) continue;
    double sum = 0;
    for (int axis = 0; axis < 3; ++axis) sum += std::pow(scene.points[{row, axis}] - scene.queries[{query, axis}], 2);
    if (sum <= kRadius * kRadius) rows.push_back(row);
  }
  return rows;
}

TEST(voxel_query_equals_brute_force) {
  for_each_seed(30, [](Random& random) {
    const Scene scene = draw_scene(random);
    const Dims query_range{random.integer(0, 3), random.integer(0, 5), random.integer(0, 20)};
    Array expected(DType::kInt64, {scene.queries.sizes[0], random.size(60)});
    for (int64_t query = 0; query < expected.sizes[0]; ++query) {
      std::vector<double> rows = neighbours_of(scene, query, query_range);
      const double filler = rows.empty() ? -1 : rows[0];
      rows.resize(expected.sizes[1], filler);
      for (int64_t slot = 0; slot < expected.sizes[1]; ++slot) expected[{query, slot}] = rows[slot];
    }
    const Tensor points = random.with_any_strides(scene.points);
    const Tensor queries = random.with_any_strides(scene.queries);
    const Tensor coords = random.with_any_strides(scene.coords);
    const Tensor grid = random.with_any_strides(scene.grid);
    const Array actual = result_for_any_threads([&](Context& context) {
      return voxel_query(context, {points, queries, coords, grid}, query_range, kRadius, expected.sizes[1]);
    });
    expect_equal("indices", actual, expected);
  });
}

}  // namespace
}  // namespace driveops::testing
