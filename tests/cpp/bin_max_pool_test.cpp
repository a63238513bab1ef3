// The operators that use bin_max_pool. Pixels are whole numbers and positions are eighths, so ties are exact and
// common.
#include <algorithm>

#include "driveops/camera/border_align/border_align.h"
#include "driveops/camera/roi_align/roi_align.h"
#include "support/bilinear.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

struct Position {
  double y;
  double x;
};

struct Oracle {
  Oracle(Random& random, const Dims& input_size, const Dims& output_size)
      : input(random.floating_type(), input_size),
        output(input.dtype, output_size),
        to_input(input.dtype, input_size),
        grad_output(random.gradient(input.dtype, output_size)),
        upstream(grad_output) {
    for (double& value : input.values) value = random.integer(-4, 2);
  }

  void take_max(int64_t element, int64_t image, int64_t channel, const std::vector<Position>& samples) {
    const double height = input.sizes[2], width = input.sizes[3];
    std::vector<Neighbour> argmax;
    for (const Position& at : samples) {
      std::vector<Neighbour> around;
      if (at.y >= -1 && at.y <= height && at.x >= -1 && at.x <= width) {
        around = neighbours(std::min(std::max(at.y, 0.0), height - 1), std::min(std::max(at.x, 0.0), width - 1), height,
                            width);
      }
      double value = 0;
      for (const Neighbour& n : around) value += n.share * input[{image, channel, n.y, n.x}];
      if (&at == samples.data() || value > output.values[element]) output.values[element] = value, argmax = around;
    }
    for (const Neighbour& n : argmax) to_input[{image, channel, n.y, n.x}] += n.share * upstream.values[element];
  }

  void expect(const std::vector<Array>& results) const {
    expect_close("output", results[0], output, input.dtype);
    expect_close("grad_input", results[1], to_input, input.dtype);
  }

  Array input;
  Array output;
  Array to_input;
  Tensor grad_output;
  Array upstream;
};

TEST(border_align_matches_the_definition) {
  for_each_seed(40, [](Random& random) {
    const int64_t batch = random.size(3), channels = random.channels(), count = random.size(random.one_in(8) ? 20 : 2);
    const int64_t pool_size = random.pick({1, 2, 4});
    Oracle oracle(random, {batch, 4 * channels, random.size(4), random.size(5)}, {batch, channels, count, 4});
    Array boxes(DType::kFloat64, {batch, count, 4});
    for (double& value : boxes.values)
      value = random.one_in(30) ? random.pick({kNan, kInfinity, 0x1p60}) : random.integer(-4, 12) / 2.0;
    for (int64_t e = 0; e < std::ssize(oracle.output.values); ++e) {
      const int64_t edge = e % 4, k = e / 4 % count, c = e / 4 / count % channels, b = e / 4 / count / channels;
      const Position first{boxes[{b, k, 1}], boxes[{b, k, 0}]}, second{boxes[{b, k, 3}], boxes[{b, k, 2}]};
      const Position from = edge < 2 ? first : second, to = edge < 2 ? second : first;
      std::vector<Position> samples(pool_size + 1, from);
      for (int64_t t = 0; t <= pool_size; ++t) {
        edge % 2 == 0 ? samples[t].x += t * (to.x - from.x) / pool_size
                      : samples[t].y += t * (to.y - from.y) / pool_size;
      }
      oracle.take_max(e, b, (edge * channels) + c, samples);
    }
    const Tensor input = random.with_any_strides(oracle.input), stored = random.with_any_strides(boxes);
    const Layout layout = random.layout();
    oracle.expect(results_for_any_threads([&](Context& context) {
      const BorderMaxima found = border_align(context, input, stored, pool_size);
      return std::vector{found.maxima, border_align_backward(context, oracle.grad_output, stored, found.winners,
                                                             input.sizes, pool_size, layout)};
    }));
  });
}

// Some bins have so many samples that the kernel leaves out those off the map.
TEST(the_maximum_of_roi_align_matches_the_definition) {
  for_each_seed(40, [](Random& random) {
    const int64_t batch = random.integer(1, 3), channels = random.channels(), count = random.size(3),
                  ratio = random.pick({0, 2});
    const Dims bins{random.pick({1, 2}), random.pick({1, 4})};
    Oracle oracle(random, {batch, channels, random.size(4), random.size(5)}, {count, channels, bins[0], bins[1]});
    Array rois(DType::kFloat32, {count, 5});
    for (int64_t r = 0; r < count; ++r) {
      rois[{r, 0}] = random.integer(0, batch - 1);
      for (const int axis : {0, 1}) {
        const int64_t side = bins[1 - axis] * random.pick({0, 1, 2, 3, axis == r % 2 ? 40 : 1});
        rois[{r, 1 + axis}] = random.integer(-2 * side - 2, 8) / 2.0;
        rois[{r, 3 + axis}] = rois[{r, 1 + axis}] + side;
      }
    }
    for (int64_t e = 0; e < std::ssize(oracle.output.values); ++e) {
      const int64_t j = e % bins[1], i = e / bins[1] % bins[0], r = e / bins.product() / channels;
      const double height = (rois[{r, 4}] - rois[{r, 2}]) / bins[0], width = (rois[{r, 3}] - rois[{r, 1}]) / bins[1];
      const int64_t rows = ratio > 0 ? ratio : height, columns = ratio > 0 ? ratio : width;
      std::vector<Position> samples;
      for (int64_t a = 0; a < rows; ++a) {
        for (int64_t b = 0; b < columns; ++b) {
          samples.push_back({rois[{r, 2}] - 0.5 + (i * height) + ((a + 0.5) * (height / rows)),
                             rois[{r, 1}] - 0.5 + (j * width) + ((b + 0.5) * (width / columns))});
        }
      }
      oracle.take_max(e, rois[{r, 0}], e / bins.product() % channels, samples);
    }
    const Tensor input = random.with_any_strides(oracle.input), stored = random.with_any_strides(rois);
    const Layout layout = random.layout();
    oracle.expect(results_for_any_threads([&](Context& context) {
      const RoiCrops found = roi_align(context, input, stored, bins, {1, ratio}, Reduction::kMax);
      return std::vector{found.crops, roi_align_backward(context, {oracle.grad_output, found.winners}, stored,
                                                         input.sizes, {1, ratio}, Reduction::kMax, layout)};
    }));
  });
}

}  // namespace
}  // namespace driveops::testing
