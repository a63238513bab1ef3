#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "driveops/camera/roi_align/roi_align.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

struct Sample {
  int64_t bin_row;
  int64_t bin_column;
  double x;
  double y;
  double weight;
};

std::vector<Sample> samples_of(const double* roi, const Dims& bins, const RoiAlignOptions& options) {
  const double scale = options.spatial_scale;
  const double shift = options.aligned ? 0.5 : 0;
  const double width = options.aligned ? scale * roi[3] : std::max(scale * roi[3], 1.0);
  const double height = options.aligned ? scale * roi[4] : std::max(scale * roi[4], 1.0);
  const double cosine = std::cos(roi[5]);
  const double sine = std::sin(options.clockwise ? -roi[5] : roi[5]);
  const int64_t ratio = options.sampling_ratio;
  const int64_t per_bin_x = ratio > 0 ? ratio : static_cast<int64_t>(std::ceil(width / bins[1]));
  const int64_t per_bin_y = ratio > 0 ? ratio : static_cast<int64_t>(std::ceil(height / bins[0]));
  std::vector<Sample> samples;
  for (int64_t row = 0; row < bins[0] * per_bin_y; ++row) {
    for (int64_t column = 0; column < bins[1] * per_bin_x; ++column) {
      const double p = width * (((column + 0.5) / per_bin_x / bins[1]) - 0.5);
      const double q = height * (((row + 0.5) / per_bin_y / bins[0]) - 0.5);
      samples.push_back({row / per_bin_y, column / per_bin_x, (scale * roi[1]) - shift + (p * cosine) + (q * sine),
                         (scale * roi[2]) - shift - (p * sine) + (q * cosine), 1.0 / (per_bin_x * per_bin_y)});
    }
  }
  return samples;
}

struct Tap {
  int64_t index;
  double share;
};

std::vector<Tap> taps_of(double position, int64_t size) {
  if (position < -1 || position > size || size == 0) return {};
  const double clamped = std::clamp(position, 0.0, size - 1.0);
  const auto lower = static_cast<int64_t>(clamped);
  return {{lower, 1 - (clamped - lower)}, {std::min(lower + 1, size - 1), clamped - lower}};
}

struct Expected {
  Array output;
  Array grad_input;
  Array reads;
};

Expected expected_results(const Array& input, const Array& rois, const Array& upstream,
                          const RoiAlignOptions& options) {
  Expected out{Array(input.dtype, upstream.sizes), Array(input.dtype, input.sizes), Array(input.dtype, input.sizes)};
  for (int64_t r = 0; r < rois.sizes[0]; ++r) {
    const auto image = static_cast<int64_t>(rois[{r, 0}]);
    for (const Sample& sample : samples_of(&rois.values[6 * r], {upstream.sizes[2], upstream.sizes[3]}, options)) {
      for (const Tap& y : taps_of(sample.y, input.sizes[2])) {
        for (const Tap& x : taps_of(sample.x, input.sizes[3])) {
          const double weight = sample.weight * x.share * y.share;
          for (int64_t c = 0; c < input.sizes[1]; ++c) {
            const int64_t pixel = input.position({image, c, y.index, x.index});
            const int64_t bin = upstream.position({r, c, sample.bin_row, sample.bin_column});
            out.reads.values[pixel] = 1;
            out.output.values[bin] += weight * input.values[pixel];
            out.grad_input.values[pixel] += weight * upstream.values[bin];
          }
        }
      }
    }
  }
  return out;
}

// No sample lies where rounding could move it off the map, or onto other pixels.
Array random_rois(Random& random, int64_t count, const Dims& map, const Dims& bins, const RoiAlignOptions& options) {
  const auto is_delicate = [](const Sample& sample) {
    return std::min(std::abs(sample.x - std::round(sample.x)), std::abs(sample.y - std::round(sample.y))) < 3e-5;
  };
  Array rois(random.floating_type(), {count, 6});
  const double largest_side = random.pick({2, 6, 24});
  const auto length = [&](double low, double high) { return random.real(low, high) / options.spatial_scale; };
  for (int64_t index = 0; index < count; ++index) {
    double* roi = &rois.values[6 * index];
    do {
      const double drawn[6] = {random.integer(0, map[0] - 1) + random.pick({0.0, 0.75}),
                               length(-3, map[3] + 3),
                               length(-3, map[2] + 3),
                               random.one_in(15) ? 0 : length(-0.5, largest_side),
                               length(-0.5, largest_side),
                               random.pick({0.0, std::numbers::pi / 2, random.real(-7, 7), random.real(-7, 7)})};
      std::ranges::transform(drawn, roi, [&](double value) { return rounded(rois.dtype, value); });
    } while (std::ranges::any_of(samples_of(roi, bins, options), is_delicate));
  }
  return rois;
}

RoiAlignOptions random_options(Random& random) {
  return {random.pick({1.0, 0.25, 0.3, 2.0}), random.pick({-1, 0, 1, 2, 3}), random.one_in(2), random.one_in(2)};
}

// The output, and the gradient for the input.
std::vector<Array> run_both_passes(const Tensor& input, const Tensor& rois, const Tensor& grad_output,
                                   const RoiAlignOptions& options, Layout layout) {
  return results_for_any_threads([&](Context& context) {
    const TensorView grad_input = roi_align_rotated_backward(context, grad_output, rois, input.sizes, options, layout);
    EXPECT(grad_input.is_dense(layout));
    const Dims bins{grad_output.sizes[2], grad_output.sizes[3]};
    return std::vector{roi_align_rotated(context, input, rois, bins, options), grad_input};
  });
}

void check_both_passes(Random& random, const Dims& map, int64_t num_rois) {
  const RoiAlignOptions options = random_options(random);
  const Dims bins{random.integer(1, 4), random.integer(1, 7)};
  const DType dtype = random.floating_type();
  const Array input = random.array(dtype, map);
  const Array rois = random_rois(random, num_rois, map, bins, options);
  const Tensor grad_output = random.gradient(dtype, {num_rois, map[1], bins[0], bins[1]});
  const Expected expected = expected_results(input, rois, Array(grad_output), options);

  const Tensor stored_input = random.with_any_strides(with_unread_poisoned(input, expected.reads));
  const Tensor stored_rois = random.with_any_strides(rois);
  const auto results = run_both_passes(stored_input, stored_rois, grad_output, options, random.layout());
  expect_close("output", results[0], expected.output, dtype);
  expect_close("grad_input", results[1], expected.grad_input, dtype);
}

TEST(roi_align_rotated_matches_the_definition) {
  for_each_seed(120, [](Random& random) {
    const Dims map{random.size(3), random.channels(), random.size(12), random.size(19)};
    check_both_passes(random, map, map[0] == 0 ? 0 : random.size(6));
  });
}

TEST(roi_align_rotated_handles_maps_of_many_bands) {
  for_each_seed(16, [](Random& random) { check_both_passes(random, {2, random.pick({4, 17}), 70, 9}, 30); });
}

TEST(roi_align_rotated_handles_many_channels) {
  for_each_seed(6, [](Random& random) { check_both_passes(random, {1, random.pick({255, 257}), 5, 6}, 2); });
}

TEST(roi_align_rotated_counts_samples_up_to_a_pixel_outside) {
  const Tensor input(Array(DType::kFloat32, {1, 1, 3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}));
  const double centres_and_values[][3] = {{-0.51, 1.5, 0}, {-0.5, 1.5, 4}, {3.5, 1.5, 6}, {3.51, 1.5, 0},
                                          {1.5, -0.51, 0}, {1.5, -0.5, 2}, {1.5, 3.5, 8}, {1.5, 3.51, 0}};
  for (const auto& [x, y, value] : centres_and_values) {
    const Tensor roi(Array(DType::kFloat32, {1, 6}, {0, x, y, 1, 1, 0}));
    TestContext context;
    EXPECT(Array(roi_align_rotated(context, input, roi, {1, 1}, {.sampling_ratio = 1})).values[0] == value);
  }
}

TEST(roi_align_rotated_gives_finite_results_for_extreme_rois) {
  for_each_seed(100, [](Random& random) {
    const RoiAlignOptions options = random_options(random);
    const DType dtype = random.floating_type();
    const Tensor input = random.with_any_strides(random.array(dtype, {1, 5, 37, 6}));
    Array rois(DType::kFloat64, {8, 6});
    for (size_t index = 0; index < rois.values.size(); ++index) {
      const double extreme = random.pick({1e-320, 1e-30, 2e4, 1e9, 1e17, 1e30, 1e300, 8e307});
      const double value = random.one_in(3) ? extreme * random.pick({1, 1, -1}) : random.integer(0, 8);
      if (index % 6 != 0) rois.values[index] = value;
    }
    const Tensor grad_output = random.gradient(dtype, {8, 5, 2, 3});
    for (const Array& result : run_both_passes(input, Tensor(rois), grad_output, options, random.layout())) {
      expect_finite("result", result);
    }
  });
}

// A third of the largest double, times three bins, overflows the number of samples.
TEST(roi_align_rotated_gives_zero_for_the_largest_roi) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const Tensor input(Array(DType::kFloat32, {1, 1, 3, 3}, std::vector(9, 1.0)));
  const Tensor rois(Array(DType::kFloat64, {2, 6}, {0, 1, 1, kLargest, 2, 0, 0, 1, 1, 2, kLargest, 0}));
  const Tensor grad_output(Array(DType::kFloat32, {2, 1, 3, 3}, std::vector(18, 1.0)));
  for (const Array& result : run_both_passes(input, rois, grad_output, {}, Layout::kContiguous)) {
    expect_equal("result", result, Array(result.dtype, result.sizes));
  }
}

// Past 2^53 a sample's number is rounded, and where a band begins must not decide which way.
TEST(roi_align_rotated_ignores_the_bands_when_samples_are_countless) {
  const Tensor input(Array(DType::kFloat64, {1, 1, 37, 6}));
  const Tensor rois(Array(DType::kFloat64, {1, 6}, {0, 6, 26, 21, 1e17, 6}));
  const Tensor grad_output(Array(DType::kFloat64, {1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}));
  const Array grad_input = run_both_passes(input, rois, grad_output, {}, Layout::kContiguous)[1];
  expect_close("grad_input", grad_input, Array(input.dtype, input.sizes), input.dtype);
}

TEST(roi_align_rotated_refuses_bad_rois) {
  const Tensor input(Array(DType::kFloat32, {2, 1, 3, 4}));
  const Tensor grad_output(Array(DType::kFloat32, {1, 1, 2, 2}));
  const auto expect_refused = [&](int column, double value) {
    Array roi(DType::kFloat64, {1, 6}, {0, 1, 1, 2, 2, 0});
    roi.values[column] = value;
    const Tensor rois(roi);
    TestContext context;
    expect_refusal("rois", [&] { roi_align_rotated(context, input, rois, {2, 2}, {}); });
    expect_refusal(
        "rois", [&] { roi_align_rotated_backward(context, grad_output, rois, input.sizes, {}, Layout::kContiguous); });
  };
  for (const double image : {-1.0, 2.0, 1e30, -1e300}) expect_refused(0, image);
  for (int column = 0; column < 6; ++column) {
    for (const double value : {kNan, kInfinity, -kInfinity}) expect_refused(column, value);
  }
}

}  // namespace
}  // namespace driveops::testing
