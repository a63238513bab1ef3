#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"

#include <algorithm>
#include <cmath>

#include "driveops/core/conversions.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// A voxel's share in a coordinate's value, and the derivative of that share.
struct Tap {
  int64_t index;
  double share;
  double derivative;
};

std::vector<Tap> taps_of(double coordinate, int64_t size, const GridSampleOptions& options) {
  if (options.padding_mode == Padding::kBorder) coordinate = std::clamp(coordinate, -2.0, 2.0);
  if (!std::isfinite(coordinate) || size == 0) return {};
  const double last = size - 1;
  const double span = options.align_corners ? last : size;
  const double low = options.align_corners ? 0 : -0.5;
  double position = low + ((coordinate + 1) / 2 * span);
  double derivative = span / 2;
  while (options.padding_mode == Padding::kReflection && (position < low || position > low + span)) {
    position = (2 * (position < low ? low : low + span)) - position;
    derivative = -derivative;
  }
  if (options.padding_mode != Padding::kZeros && (position <= 0 || position >= last)) {
    position = std::clamp(position, 0.0, last);
    derivative = 0;
  }
  std::vector<Tap> taps;
  const auto add = [&](double index, double share, double share_derivative) {
    if (index >= 0 && index <= last) taps.push_back({static_cast<int64_t>(index), share, share_derivative});
  };
  if (options.mode == Interpolation::kNearest) {
    add(std::nearbyint(position), 1, 0);
  } else {
    const double lower = std::floor(position);
    add(lower, 1 - (position - lower), -derivative);
    add(lower + 1, position - lower, derivative);
  }
  return taps;
}

struct Expected {
  Array output;
  Array grad_input;
  Array grad_grid;
  Array reads;
};

Expected expected_results(const Array& input, const Array& grid, const Array& upstream,
                          const GridSampleOptions& options) {
  Expected out{Array(input.dtype, upstream.sizes), Array(input.dtype, input.sizes), Array(grid.dtype, grid.sizes),
               Array(input.dtype, input.sizes)};
  const int64_t num_points = grid.sizes[1] * grid.sizes[2] * grid.sizes[3];
  for (int64_t point = 0; point < grid.sizes[0] * num_points; ++point) {
    const int64_t n = point / num_points;
    const double* coordinates = &grid.values[3 * point];
    double* grad_coordinates = &out.grad_grid.values[3 * point];
    const auto add_voxel = [&](const Tap& x, const Tap& y, const Tap& z) {
      for (int64_t c = 0; c < input.sizes[1]; ++c) {
        const int64_t voxel = input.position({n, c, z.index, y.index, x.index});
        const int64_t result = (((n * input.sizes[1]) + c) * num_points) + (point % num_points);
        const double product = upstream.values[result] * input.values[voxel];
        out.reads.values[voxel] = 1;
        out.output.values[result] += x.share * y.share * z.share * input.values[voxel];
        out.grad_input.values[voxel] += x.share * y.share * z.share * upstream.values[result];
        grad_coordinates[0] += product * x.derivative * y.share * z.share;
        grad_coordinates[1] += product * x.share * y.derivative * z.share;
        grad_coordinates[2] += product * x.share * y.share * z.derivative;
      }
    };
    for (const Tap& z : taps_of(coordinates[2], input.sizes[2], options)) {
      for (const Tap& y : taps_of(coordinates[1], input.sizes[3], options)) {
        for (const Tap& x : taps_of(coordinates[0], input.sizes[4], options)) add_voxel(x, y, z);
      }
    }
  }
  return out;
}

// The output, and the gradients for input and grid.
std::vector<Array> run_both_passes(const Tensor& input, const Tensor& grid, const Tensor& grad_output,
                                   const GridSampleOptions& options, const GridSampleNeeds& needs) {
  return results_for_any_threads([&](Context& context) {
    const auto gradients = grid_sample_3d_backward(context, grad_output, input, grid, options, needs);
    EXPECT(!needs.input || gradients.input.is_dense(needs.input_layout));
    return std::vector{grid_sample_3d(context, input, grid, options), gradients.input, gradients.grid};
  });
}

void check_both_passes(Random& random, const Dims& input_sizes, const Dims& points) {
  const GridSampleOptions options{random.one_in(4) ? Interpolation::kNearest : Interpolation::kBilinear,
                                  random.pick({Padding::kZeros, Padding::kBorder, Padding::kReflection}),
                                  random.one_in(2)};
  const GridSampleNeeds needs{!random.one_in(5), !random.one_in(5), random.layout()};
  const DType dtype = random.floating_type();
  const Array input = random.array(dtype, input_sizes);
  const double reach = options.padding_mode == Padding::kReflection ? 6 : 1.4;
  Array grid = random.coordinates(random.floating_type(), {input_sizes[0], points[0], points[1], points[2], 3}, -reach,
                                  reach, dtype);
  for (double& value : grid.values) {
    const double hostile = rounded(real_dtype(dtype), random.hostile_value());  // as the kernel will see it
    // Where a huge coordinate is reflected to is a matter of rounding.
    const bool is_defined = options.padding_mode != Padding::kReflection || !std::isfinite(hostile);
    if (is_defined && random.one_in(30)) value = rounded(grid.dtype, hostile);
  }
  const Tensor grad_output = random.gradient(dtype, {input_sizes[0], input_sizes[1], points[0], points[1], points[2]});
  const Expected expected = expected_results(input, grid, Array(grad_output), options);

  const Tensor stored_input = random.with_any_strides(with_unread_poisoned(input, expected.reads));
  const auto results = run_both_passes(stored_input, random.with_any_strides(grid), grad_output, options, needs);
  expect_close("output", results[0], expected.output, dtype);
  expect_gradient("grad_input", needs.input, results[1], expected.grad_input, dtype);
  expect_gradient("grad_grid", needs.grid, results[2], expected.grad_grid, dtype);
}

TEST(grid_sample_3d_matches_the_definition) {
  for_each_seed(200, [](Random& random) {
    const Dims input_sizes{random.size(2), random.channels(), random.size(4), random.size(5), random.size(7)};
    check_both_passes(random, input_sizes, {random.size(3), random.size(4), random.size(7)});
  });
}

TEST(grid_sample_3d_handles_many_points_and_rows) {
  for_each_seed(8, [](Random& random) {
    const Dims input_sizes{random.integer(1, 2), random.integer(1, 3), 43, 53, 3};
    check_both_passes(random, input_sizes, {1, 1, random.pick({6143, 6144, 6145, 12301})});
  });
}

TEST(grid_sample_3d_handles_points_that_share_cache_lines) {
  for_each_seed(16, [](Random& random) {
    const Dims input_sizes{1, random.pick({16, 17, 35}), random.integer(1, 3), 9, random.integer(13, 50)};
    check_both_passes(random, input_sizes, {1, 1, random.integer(60, 200)});
  });
}

TEST(grid_sample_3d_reflects_huge_coordinates_to_finite_results) {
  for_each_seed(20, [](Random& random) {
    const DType dtype = random.floating_type();
    const Tensor input = random.with_any_strides(random.array(dtype, {1, 5, 1, 3, 4}));
    Array grid = random.array(random.floating_type(), {1, 2, 3, 7, 3});
    for (double& value : grid.values) {
      if (random.one_in(2)) value = random.hostile_value();
    }
    const Tensor grad_output = random.gradient(dtype, {1, 5, 2, 3, 7});
    const GridSampleOptions options{Interpolation::kBilinear, Padding::kReflection, random.one_in(2)};
    for (const Array& result :
         run_both_passes(input, Tensor(grid), grad_output, options, {true, true, random.layout()})) {
      expect_finite("result", result);
    }
  });
}

}  // namespace
}  // namespace driveops::testing
