#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"

#include <cmath>

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

struct Case {
  Array features;
  Array shapes;
  Array starts;
  Array locations;
  Array weights;
};

struct Expected {
  Array output;
  Array grad_features;
  Array grad_locations;
  Array grad_weights;
  Array reads;
};

// Adds what one level of one camera gives to one point.
void add_sample(const Case& in, const Array& upstream, int64_t b, int64_t a, int64_t p, int64_t k, int64_t l,
                Expected& out) {
  const double u = in.locations[{b, a, p, k, 0}];
  const double v = in.locations[{b, a, p, k, 1}];
  const bool in_the_image = u > 0 && u < 1 && v > 0 && v < 1;
  if (!in_the_image) return;
  const double height = in.shapes[{k, l, 0}];
  const double width = in.shapes[{k, l, 1}];
  const double x = (u * width) - 0.5;
  const double y = (v * height) - 0.5;
  const int64_t num_channels = in.features.sizes[2];
  for (const double row : {std::floor(y), std::floor(y) + 1}) {
    for (const double column : {std::floor(x), std::floor(x) + 1}) {
      if (row < 0 || row >= height || column < 0 || column >= width) continue;
      const double share_x = 1 - std::abs(x - column);
      const double share_y = 1 - std::abs(y - row);
      const auto s = static_cast<int64_t>(in.starts[{k, l}] + (row * width) + column);
      for (int64_t c = 0; c < num_channels; ++c) {
        const int64_t g = c / (num_channels / in.weights.sizes[5]);
        const double weight = in.weights[{b, a, p, k, l, g}];
        const double feature = in.features[{b, s, c}];
        const double gradient = upstream[{b, a, c}];
        out.reads[{b, s, c}] = 1;
        out.output[{b, a, c}] += weight * share_x * share_y * feature;
        out.grad_features[{b, s, c}] += gradient * weight * share_x * share_y;
        out.grad_weights[{b, a, p, k, l, g}] += gradient * share_x * share_y * feature;
        out.grad_locations[{b, a, p, k, 0}] += gradient * weight * feature * share_y * (column > x ? width : -width);
        out.grad_locations[{b, a, p, k, 1}] += gradient * weight * feature * share_x * (row > y ? height : -height);
      }
    }
  }
}

Expected expected_results(const Case& in, const Array& upstream) {
  const auto zeros_like = [](const Array& array) { return Array(array.dtype, array.sizes); };
  Expected out{Array(in.features.dtype, upstream.sizes), zeros_like(in.features), zeros_like(in.locations),
               zeros_like(in.weights), zeros_like(in.features)};
  const Dims& sizes = in.weights.sizes;
  for (int64_t b = 0; b < sizes[0]; ++b) {
    for (int64_t a = 0; a < sizes[1]; ++a) {
      for (int64_t p = 0; p < sizes[2]; ++p) {
        for (int64_t k = 0; k < sizes[3]; ++k) {
          for (int64_t l = 0; l < sizes[4]; ++l) add_sample(in, upstream, b, a, p, k, l, out);
        }
      }
    }
  }
  return out;
}

// The maps lie in reverse order with rows between them, so that only the table can find them.
Case random_case(Random& random, int64_t max_points, int64_t max_side) {
  const int64_t batch = random.size(2), anchors = random.size(5), points = random.size(max_points);
  const int64_t cameras = random.size(3), levels = random.size(3), groups = random.pick({1, 2, 3, 8});
  const int64_t channels = groups * (groups == 8 ? random.pick({1, 2, 4, 32}) : random.channels());
  Array shapes(random.index_type(), {cameras, levels, 2});
  Array starts(random.index_type(), {cameras, levels});
  for (double& side : shapes.values) side = random.size(max_side);
  int64_t rows = 0;
  for (int64_t map = (cameras * levels) - 1; map >= 0; --map) {
    starts.values[map] = rows += random.integer(0, 1);
    rows += static_cast<int64_t>(shapes.values[2 * map] * shapes.values[(2 * map) + 1]);
  }
  const DType dtype = random.floating_type();
  Array locations = random.coordinates(random.floating_type(), {batch, anchors, points, cameras, 2}, -0.1, 1.1, dtype);
  for (double& value : locations.values) {
    if (random.one_in(20)) value = random.hostile_value();
  }
  return {random.array(dtype, {batch, rows, channels}), shapes, starts, locations,
          random.array(random.floating_type(), {batch, anchors, points, cameras, levels, groups})};
}

void check_both_passes(Random& random, const Case& in) {
  const DType dtype = in.features.dtype;
  const Tensor grad_output = random.gradient(dtype, {in.weights.sizes[0], in.weights.sizes[1], in.features.sizes[2]});
  const Expected expected = expected_results(in, Array(grad_output));
  const Tensor features = random.with_any_strides(with_unread_poisoned(in.features, expected.reads));
  const Tensor shapes = random.with_any_strides(in.shapes);
  const Tensor starts = random.with_any_strides(in.starts);
  const Tensor locations = random.with_any_strides(in.locations);
  const Tensor weights = random.with_any_strides(in.weights);
  const AggregationInputs inputs{features, shapes, starts, locations, weights};
  const AggregationNeeds needs{!random.one_in(4), !random.one_in(4), !random.one_in(4)};

  const auto results = results_for_any_threads([&](Context& context) {
    const auto gradients = deformable_aggregation_backward(context, grad_output, inputs, needs);
    return std::vector{deformable_aggregation(context, inputs), gradients.features, gradients.sampling_locations,
                       gradients.weights};
  });
  expect_close("output", results[0], expected.output, dtype);
  expect_gradient("grad_features", needs.features, results[1], expected.grad_features, dtype);
  expect_gradient("grad_locations", needs.sampling_locations, results[2], expected.grad_locations, dtype);
  expect_gradient("grad_weights", needs.weights, results[3], expected.grad_weights, dtype);
}

TEST(deformable_aggregation_matches_the_definition) {
  for_each_seed(100, [](Random& random) { check_both_passes(random, random_case(random, 4, 6)); });
}

TEST(deformable_aggregation_handles_many_points_and_tiles) {
  for_each_seed(6, [](Random& random) { check_both_passes(random, random_case(random, 70, 24)); });
}

// Runs both passes on one map in six rows of ones, and returns the output.
double aggregate_map(double height, double width, double start) {
  const Tensor features(Array(DType::kFloat32, {1, 6, 1}, std::vector(6, 1.0)));
  const Tensor shapes(Array(DType::kInt64, {1, 1, 2}, {height, width}));
  const Tensor starts(Array(DType::kInt64, {1, 1}, {start}));
  const Tensor locations(Array(DType::kFloat32, {1, 1, 1, 1, 2}, {0.5, 0.5}));
  const Tensor weights(Array(DType::kFloat32, {1, 1, 1, 1, 1, 1}, {1}));
  const AggregationInputs inputs{features, shapes, starts, locations, weights};
  TestContext context;
  const TensorView output = deformable_aggregation(context, inputs);
  deformable_aggregation_backward(context, output, inputs, {true, true, true});
  return Array(output).values[0];
}

TEST(deformable_aggregation_takes_only_maps_within_the_features) {
  EXPECT(aggregate_map(2, 3, 0) == 1);
  EXPECT(aggregate_map(0, 0x1p24, 6) == 0);
  EXPECT(aggregate_map(0x1p24, 0, 0) == 0);
  const double outside[][3] = {{2, 3, 1},           {2, 3, -1},          {-2, -3, 0},     {7, 1, 0},
                               {0x1p32, 0x1p32, 0}, {0x1p63, 0x1p63, 0}, {-0x1p63, 2, 0}, {1, 1, 0x1p63},
                               {1, 1, -0x1p63},     {0, 0x1p63, 6},      {0x1p63, 0, 0}};
  for (const auto& map : outside) expect_refusal("spatial_shapes", [&] { aggregate_map(map[0], map[1], map[2]); });
}

}  // namespace
}  // namespace driveops::testing
