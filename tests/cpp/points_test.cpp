// Positions lie on a lattice, so that distances and cells are exact in every type and many are equal.
#include <algorithm>
#include <cmath>
#include <map>

#include "driveops/points/furthest_point_sample/furthest_point_sample.h"
#include "driveops/points/group_points/group_points.h"
#include "driveops/points/neighbours/neighbours.h"
#include "driveops/points/voxel_reduce/voxel_reduce.h"
#include "driveops/points/voxelize/voxelize.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// Stacked clouds, with NaN here and there.
struct Stack {
  Stack(Random& random, DType dtype, int64_t num_clouds, int64_t max_points, int64_t num_columns = 3)
      : starts(draw_starts(random, num_clouds, max_points)),
        values(draw_values(random, dtype, {starts.back(), num_columns})),
        points(random.with_any_strides(values)),
        counts(random.with_any_strides(list_counts(random.index_type()))) {}

  [[nodiscard]] Clouds clouds() const { return {points, counts}; }
  [[nodiscard]] const double* row(int64_t index) const { return &values.values[index * values.sizes[1]]; }

  std::vector<int64_t> starts;
  Array values;
  Tensor points;
  Tensor counts;

 private:
  static std::vector<int64_t> draw_starts(Random& random, int64_t num_clouds, int64_t max_points) {
    std::vector<int64_t> starts(num_clouds + 1);
    for (int64_t cloud = 0; cloud < num_clouds; ++cloud) starts[cloud + 1] = starts[cloud] + random.size(max_points);
    return starts;
  }

  static Array draw_values(Random& random, DType dtype, const Dims& sizes) {
    Array values(dtype, sizes);
    for (double& value : values.values) value = random.one_in(40) ? kNan : random.integer(-6, 6) / 2.0;
    return values;
  }

  [[nodiscard]] Array list_counts(DType dtype) const {
    Array sizes(dtype, {std::ssize(starts) - 1});
    for (int64_t cloud = 0; cloud < sizes.sizes[0]; ++cloud) sizes[{cloud}] = starts[cloud + 1] - starts[cloud];
    return sizes;
  }
};

double squared_gap(const double* first, const double* second) {
  double sum = 0;
  for (int axis = 0; axis < 3; ++axis) sum += (first[axis] - second[axis]) * (first[axis] - second[axis]);
  return sum;
}

TEST(voxelize_equals_a_map_of_cells) {
  for_each_seed(40, [](Random& random) {
    const Stack stack(random, random.floating_type(), random.size(2), 1800, random.integer(3, 9));
    const int64_t num_columns = stack.values.sizes[1];
    const int64_t max_points = random.integer(1, 4);
    const int64_t max_voxels = random.size(90);
    std::vector<double> voxels;
    std::vector<double> coords;
    std::vector<double> sizes;
    Array of_points(DType::kInt32, {stack.starts.back(), 4}, std::vector<double>(stack.starts.back() * 4, -1));
    for (int64_t cloud = 0; cloud < stack.counts.sizes[0]; ++cloud) {
      std::map<std::vector<double>, int64_t> numbers;
      for (int64_t row = stack.starts[cloud]; row < stack.starts[cloud + 1]; ++row) {
        const double* point = stack.row(row);
        std::vector<double> cell{static_cast<double>(cloud)};
        for (int axis = 2; axis >= 0; --axis) cell.push_back(std::floor(point[axis] + 2));
        if (!std::ranges::all_of(cell, [](double slot) { return slot >= 0 && slot < 4; })) continue;
        std::ranges::copy(cell, &of_points[{row, 0}]);
        if (!numbers.contains(cell)) {
          if (std::ssize(numbers) == max_voxels) continue;
          numbers[cell] = std::ssize(sizes);
          coords.insert(coords.end(), cell.begin(), cell.end());
          sizes.push_back(0);
          voxels.resize(sizes.size() * max_points * num_columns);
        }
        const auto rank = static_cast<int64_t>(sizes[numbers[cell]]);
        if (rank == max_points) continue;
        std::copy_n(point, num_columns, &voxels[((numbers[cell] * max_points) + rank) * num_columns]);
        ++sizes[numbers[cell]];
      }
    }
    const std::vector<double> size{1, 1, 1};
    const std::vector<double> range{-2, -2, -2, 2, 2, 2};
    const std::vector<Array> actual = results_for_any_threads([&](Context& context) {
      const VoxelInputs inputs{stack.clouds(), size, range};
      const Voxels results = voxelize(context, inputs, max_points, {max_voxels});
      return std::vector{results.voxels,
                         results.coords,
                         results.num_points,
                         results.indices,
                         voxelize_dynamic(context, inputs, {max_voxels}).coords,
                         voxel_coords(context, inputs)};
    });
    const int64_t count = std::ssize(sizes);
    expect_equal("voxels", actual[0], {stack.values.dtype, {count, max_points, num_columns}, voxels});
    expect_equal("coords", actual[1], {DType::kInt32, {count, 4}, coords});
    expect_equal("num_points", actual[2], {DType::kInt32, {count}, sizes});
    expect_equal("dynamic coords", actual[4], actual[1]);
    expect_equal("each point's coords", actual[5], of_points);
  });
}

TEST(searches_equal_brute_force) {
  for_each_seed(30, [](Random& random) {
    const Stack points(random, random.floating_type(), random.size(3),
                       random.one_in(3) ? 2500 : 400);  // small ones are scanned
    const Stack queries(random, random.floating_type(), points.counts.sizes[0], 70);
    const int64_t k = random.pick({1, 3, 16, 17, 40, 150});
    Array nearest(DType::kInt64, {queries.starts.back(), k});
    Array in_ball = nearest;
    Array in_cylinder = nearest;
    Array rotations(DType::kFloat32, {queries.starts.back(), 3, 3});
    int64_t num_pairs = 0;
    for (int64_t cloud = 0; cloud < points.counts.sizes[0]; ++cloud) {
      for (int64_t query = queries.starts[cloud]; query < queries.starts[cloud + 1]; ++query) {
        std::vector<std::pair<double, int64_t>> ranked;
        std::vector<int64_t> hits;
        std::vector<int64_t> cylinder_hits;
        for (int64_t axis = 0; axis < 3; ++axis) rotations[{query, axis, axis}] = 1;
        for (int64_t row = points.starts[cloud]; row < points.starts[cloud + 1]; ++row) {
          const double distance = squared_gap(points.row(row), queries.row(query));
          if (!std::isnan(distance)) ranked.emplace_back(distance, row);
          if (distance < 4) hits.push_back(row);
          const double height = points.row(row)[0] - queries.row(query)[0];
          if (std::abs(height) < 1 && distance - (height * height) < 4) cylinder_hits.push_back(row);
        }
        num_pairs += std::min<int64_t>(std::ssize(hits), k);
        std::ranges::sort(ranked);
        ranked.resize(k, {kInfinity, -1});
        hits.resize(k, hits.empty() ? -1 : hits[0]);
        cylinder_hits.resize(k, cylinder_hits.empty() ? -1 : cylinder_hits[0]);
        for (int64_t slot = 0; slot < k; ++slot) {
          nearest[{query, slot}] = ranked[slot].second;
          in_ball[{query, slot}] = hits[slot];
          in_cylinder[{query, slot}] = cylinder_hits[slot];
        }
      }
    }
    const SearchInputs inputs{points.clouds(), queries.clouds()};
    const Tensor upright = random.with_any_strides(rotations);
    const double heights[] = {-1, 1};
    const std::vector<Array> actual = results_for_any_threads([&](Context& context) {
      return std::vector{knn(context, inputs, k).indices, ball_query(context, inputs, 2, k, 0),
                         radius_pairs(context, inputs, 2, k, false),
                         cylinder_query(context, inputs, upright, 2, heights, k)};
    });
    expect_equal("knn", actual[0], nearest);
    expect_equal("ball_query", actual[1], in_ball);
    expect_equal("cylinder_query", actual[3], in_cylinder);
    EXPECT(actual[2].sizes[1] == num_pairs);
  });
}

TEST(sampling_equals_brute_force) {
  for_each_seed(30, [](Random& random) {
    const Stack stack(random, random.floating_type(), random.size(3), 700);
    Array expected(DType::kInt64, {stack.counts.sizes[0], random.size(90)});
    std::vector<double> min_distances(stack.starts.back(), kInfinity);
    for (int64_t cloud = 0; cloud < expected.sizes[0]; ++cloud) {
      for (int64_t sample = 0, last = -1; sample < expected.sizes[1]; ++sample) {
        int64_t best = -1;
        for (int64_t row = stack.starts[cloud]; row < stack.starts[cloud + 1]; ++row) {
          if (std::isnan(squared_gap(stack.row(row), stack.row(row)))) continue;
          if (last >= 0)
            min_distances[row] = std::min(min_distances[row], squared_gap(stack.row(row), stack.row(last)));
          if (best < 0 || min_distances[row] > min_distances[best]) best = row;
        }
        expected[{cloud, sample}] = last = best;
      }
    }
    const Array actual = result_for_any_threads(
        [&](Context& context) { return furthest_point_sample(context, stack.clouds(), expected.sizes[1]); });
    expect_equal("samples", actual, expected);
  });
}

TEST(sampling_from_distances_equals_brute_force) {
  for_each_seed(20, [](Random& random) {
    const int64_t num_points = random.integer(1, 70);
    const Array distances = random.array(random.floating_type(), {random.size(5), num_points, num_points});
    Array expected(DType::kInt64, {distances.sizes[0], random.size(20)});
    for (int64_t cloud = 0; cloud < expected.sizes[0]; ++cloud) {
      std::vector<double> min_distances(num_points, kInfinity);
      for (int64_t sample = 0; sample < expected.sizes[1]; ++sample) {
        const int64_t best = std::ranges::max_element(min_distances) - min_distances.begin();
        expected[{cloud, sample}] = best;
        for (int64_t row = 0; row < num_points; ++row)
          min_distances[row] = std::min(min_distances[row], distances[{cloud, best, row}]);
      }
    }
    const Tensor stored = random.with_any_strides(distances);
    const Array actual = result_for_any_threads(
        [&](Context& context) { return furthest_point_sample_from_distances(context, stored, expected.sizes[1]); });
    expect_equal("samples", actual, expected);
  });
}

TEST(interpolation_equals_weighted_sums) {
  for_each_seed(40, [](Random& random) {
    const DType dtype = random.floating_type();
    const Array features = random.array(dtype, {random.size(30), random.channels()});
    const Array weights = random.array(dtype, {random.size(200), random.integer(1, 5)});
    const Tensor upstream = random.gradient(dtype, {weights.sizes[0], features.sizes[1]});
    const Array grad_output(upstream);
    Array indices(random.index_type(), weights.sizes);
    Array output(dtype, upstream.sizes);
    Array to_features(dtype, features.sizes);
    Array to_weights(dtype, weights.sizes);
    for (int64_t row = 0; row < weights.sizes[0]; ++row) {
      for (int64_t term = 0; term < weights.sizes[1]; ++term) {
        const int64_t source = random.integer(-1, features.sizes[0] - 1);
        indices[{row, term}] = source;
        for (int64_t channel = 0; source >= 0 && channel < features.sizes[1]; ++channel) {
          output[{row, channel}] += weights[{row, term}] * features[{source, channel}];
          to_features[{source, channel}] += weights[{row, term}] * grad_output[{row, channel}];
          to_weights[{row, term}] += features[{source, channel}] * grad_output[{row, channel}];
        }
      }
    }
    const Tensor stored[] = {random.with_any_strides(features), random.with_any_strides(indices),
                             random.with_any_strides(weights)};
    const InterpolationInputs inputs{stored[0], stored[1], stored[2]};
    const std::vector<Array> actual = results_for_any_threads([&](Context& context) {
      const InterpolationGradients gradients = interpolate_points_backward(context, upstream, inputs, true, true);
      return std::vector{interpolate_points(context, inputs), gradients.features, gradients.weights};
    });
    expect_close("output", actual[0], output, dtype);
    expect_close("the features' gradient", actual[1], to_features, dtype);
    expect_close("the weights' gradient", actual[2], to_weights, dtype);
  });
}

TEST(summing_into_voxels_and_grouping_are_each_others_gradient) {
  for_each_seed(40, [](Random& random) {
    const DType dtype = random.floating_type();
    const Array rows = random.array(dtype, {random.size(60), random.channels()});
    Array sums(dtype, {random.size(9), rows.sizes[1]});
    const Array voxels = random.array(dtype, sums.sizes);
    Array members(random.index_type(), {rows.sizes[0]});
    Array grouped(dtype, rows.sizes);
    for (int64_t row = 0; row < rows.sizes[0]; ++row) {
      const int64_t voxel = random.integer(-1, sums.sizes[0] - 1);
      members[{row}] = voxel;
      for (int64_t channel = 0; voxel >= 0 && channel < rows.sizes[1]; ++channel) {
        sums[{voxel, channel}] += rows[{row, channel}];
        grouped[{row, channel}] = voxels[{voxel, channel}];
      }
    }
    const Tensor of_rows = random.with_any_strides(rows);
    const Tensor of_voxels = random.with_any_strides(voxels);
    const Tensor indices = random.with_any_strides(members);
    const std::vector<Array> actual = results_for_any_threads([&](Context& context) {
      const ReducedVoxels summed = voxel_reduce(context, of_rows, indices, sums.sizes[0], Reduction::kSum);
      const ReducedVoxels maxima = voxel_reduce(context, of_rows, indices, sums.sizes[0], Reduction::kMax);
      return std::vector{summed.features, group_points_backward(context, of_rows, indices, sums.sizes),
                         group_points(context, of_voxels, indices),
                         voxel_reduce_backward(context, of_voxels, indices, summed.record, Reduction::kSum),
                         voxel_reduce_backward(context, of_voxels, indices, maxima.record, Reduction::kMax)};
    });
    expect_close("sums", actual[0], sums, dtype);
    expect_close("the gradient of grouping", actual[1], sums, dtype);
    expect_equal("groups", actual[2], grouped);
    expect_equal("the gradient of sums", actual[3], grouped);
    expect_finite("the gradient of maxima", actual[4]);
  });
}

}  // namespace
}  // namespace driveops::testing
