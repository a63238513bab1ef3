// The operators that use the bilinear sampler.
#include <algorithm>

#include "driveops/camera/attention/attention.h"
#include "driveops/camera/deform_conv2d/deform_conv2d.h"
#include "driveops/camera/multi_view_sample/multi_view_sample.h"
#include "support/bilinear.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// In 64ths, which float32 scales and shifts exactly, and some hostile.
Array positions(Random& random, DType dtype, const Dims& sizes, double low, double high) {
  Array result(dtype, sizes);
  for (double& value : result.values) {
    value = rounded(dtype, random.one_in(40) ? random.hostile_value() : std::round(random.real(low, high) * 64) / 64);
  }
  return result;
}

void check_attention(Random& random, Attention kind, int64_t num_queries) {
  const DType dtype = random.floating_type();
  const int64_t batch = random.size(2), heads = random.size(3), size = random.channels(), levels = random.size(2),
                points = random.size(5);
  Array shapes(random.index_type(), {levels, 2}), starts(random.index_type(), {levels});
  int64_t num_rows = 1;
  for (int64_t l = 0; l < levels; ++l) {
    starts[{l}] = num_rows;
    num_rows += (shapes[{l, 0}] = random.size(4)) * (shapes[{l, 1}] = random.size(6));
  }
  const bool deformable = kind == Attention::kDeformable;
  const Array value = random.array(dtype, {batch, num_rows, heads, size});
  const Array weights = random.array(dtype, {batch, num_queries, heads, levels, points});
  Array locations = positions(random, DType::kFloat32, {batch, num_queries, heads, levels, points, 2}, -0.4, 1.4);
  if (!deformable) {
    locations.dtype = random.index_type();
    for (double& at : locations.values) at = std::isnan(at) ? 0 : std::floor(at * 5);
  }
  Array output(dtype, {batch, num_queries, heads * size}), to_value(dtype, value.sizes), reads(dtype, value.sizes);
  Array to_locations(locations.dtype, locations.sizes), to_weights(dtype, weights.sizes);
  const Tensor grad_output = random.gradient(dtype, output.sizes);
  const Array upstream(grad_output);

  for (int64_t s = 0; s < std::ssize(weights.values); ++s) {
    const int64_t l = s / points % levels, m = s / points / levels % heads,
                  q = s / points / levels / heads % num_queries;
    const int64_t b = s / points / levels / heads / num_queries;
    const double height = shapes[{l, 0}], width = shapes[{l, 1}], x = locations.values[2 * s],
                 y = locations.values[(2 * s) + 1];
    const auto pixel = [](double at, double side) { return std::max(std::min(at, side - 1), 0.0); };
    for (const Neighbour& n : deformable ? neighbours((y * height) - 0.5, (x * width) - 0.5, height, width)
                                         : neighbours(pixel(y, height), pixel(x, width), height, width)) {
      const int64_t row = starts[{l}] + (n.y * width) + n.x;
      for (int64_t d = 0; d < size; ++d) {
        const double weight = weights.values[s], stored = value[{b, row, m, d}],
                     gradient = upstream[{b, q, (m * size) + d}];
        reads[{b, row, m, d}] = 1;
        output[{b, q, (m * size) + d}] += weight * n.share * stored;
        to_value[{b, row, m, d}] += weight * n.share * gradient;
        to_weights.values[s] += n.share * stored * gradient;
        to_locations.values[2 * s] += weight * n.grad_x * width * stored * gradient;
        to_locations.values[(2 * s) + 1] += weight * n.grad_y * height * stored * gradient;
      }
    }
  }

  const Tensor stored[] = {random.with_any_strides(with_unread_poisoned(value, reads)), random.with_any_strides(shapes),
                           random.with_any_strides(starts), random.with_any_strides(locations),
                           random.with_any_strides(weights)};
  const AttentionInputs inputs{kind, stored[0], stored[1], stored[2], stored[3], stored[4]};
  const AttentionNeeds needs{!random.one_in(4), deformable && !random.one_in(4), !random.one_in(4)};
  const auto results = results_for_any_threads([&](Context& context) {
    const AttentionGradients gradients = attention_backward(context, grad_output, inputs, needs);
    return std::vector{attention(context, inputs), gradients.value, gradients.sampling_locations, gradients.weights};
  });
  expect_close("output", results[0], output, dtype);
  expect_gradient("value", needs.value, results[1], to_value, dtype);
  expect_gradient("locations", needs.sampling_locations, results[2], to_locations, dtype);
  expect_gradient("weights", needs.weights, results[3], to_weights, dtype);
}

TEST(attention_matches_the_definition) {
  for (const Attention kind : {Attention::kDeformable, Attention::kGeometricKernel}) {
    for_each_seed(50, [&](Random& random) { check_attention(random, kind, random.size(random.one_in(10) ? 150 : 4)); });
  }
}

TEST(multi_view_sample_matches_the_definition) {
  for_each_seed(40, [](Random& random) {
    const DType dtype = random.floating_type();
    const int64_t batch = random.size(2), views = random.size(3), channels = random.channels(),
                  queries = random.size(6), points = random.size(3);
    const int levels = random.pick({1, 2, Maps::kMostCount});
    const Array locations = positions(random, DType::kFloat32, {batch, queries, points, 3}, -0.4, 1.4);
    const Array weights = random.array(dtype, {batch, queries, points, levels});
    Array output(dtype, {batch, queries, points, channels}), to_locations(locations.dtype, locations.sizes),
        to_weights(dtype, weights.sizes);
    const Tensor grad_output = random.gradient(dtype, output.sizes);
    const Array upstream(grad_output);
    std::vector<Tensor> maps;
    std::vector<Array> to_maps;
    for (int64_t l = 0; l < levels; ++l) {
      const int64_t height = random.size(4), width = random.size(5);
      const Array map = random.array(dtype, {batch, views, height, width, channels});
      maps.push_back(random.with_any_strides(map));
      Array& to_map = to_maps.emplace_back(dtype, map.sizes);
      for (int64_t p = 0; p < batch * queries * points; ++p) {
        const double* at = &locations.values[3 * p];
        const double view = std::round(at[2] * (views - 1)), weight = weights.values[(p * levels) + l];
        if (std::isnan(view) || view < 0 || view >= views) continue;
        for (const Neighbour& n : neighbours(at[1] * (height - 1), at[0] * (width - 1), height, width)) {
          for (int64_t c = 0; c < channels; ++c) {
            const int64_t element = map.position({p / points / queries, static_cast<int64_t>(view), n.y, n.x, c});
            const double stored = map.values[element], gradient = upstream.values[(p * channels) + c];
            output.values[(p * channels) + c] += weight * n.share * stored;
            to_map.values[element] += weight * n.share * gradient;
            to_weights.values[(p * levels) + l] += n.share * stored * gradient;
            to_locations.values[3 * p] += weight * n.grad_x * (width - 1) * stored * gradient;
            to_locations.values[(3 * p) + 1] += weight * n.grad_y * (height - 1) * stored * gradient;
          }
        }
      }
    }

    const Tensor stored_locations = random.with_any_strides(locations),
                 stored_weights = random.with_any_strides(weights);
    MultiViewInputs inputs{{{}, levels}, stored_locations, stored_weights};
    std::ranges::copy(maps, inputs.feature_maps.views);
    const int64_t needed_maps = random.integer(0, 255);
    const auto results = results_for_any_threads([&](Context& context) {
      const MultiViewInputs gradients =
          multi_view_sample_backward(context, grad_output, inputs, {true, true, needed_maps});
      std::vector all{multi_view_sample(context, inputs), gradients.sampling_locations, gradients.weights};
      all.insert(all.end(), gradients.feature_maps.views, gradients.feature_maps.views + levels);
      return all;
    });
    expect_close("output", results[0], output, dtype);
    expect_close("locations", results[1], to_locations, dtype);
    expect_close("weights", results[2], to_weights, dtype);
    for (int l = 0; l < levels; ++l)
      expect_gradient("map", ((needed_maps >> l) & 1) != 0, results[3 + l], to_maps[l], dtype);
  });
}

void check_convolution(Random& random, int64_t side, int64_t channels, int64_t outputs, int64_t groups,
                       int64_t offset_groups) {
  const DType dtype = random.floating_type();
  const auto pair = [&](int64_t low, int64_t high) {
    return Dims{random.integer(low, high), random.integer(low, high)};
  };
  const Dims size = pair(side / 2, side), kernel = pair(1, 3), stride = pair(1, 2), padding = pair(0, 2),
             dilation = pair(1, 2);
  Dims out{0, 0};
  for (const int axis : {0, 1}) {
    while ((out[axis] * stride[axis]) + (dilation[axis] * (kernel[axis] - 1)) < size[axis] + (2 * padding[axis]))
      ++out[axis];
  }
  const int64_t batch = random.size(2), taps = kernel.product(), per_group = channels / groups;
  const Array input = random.array(dtype, {batch, channels, size[0], size[1]});
  const Array offset = positions(random, DType::kFloat32, {batch, 2 * offset_groups * taps, out[0], out[1]}, -2, 2);
  const Array weight = random.array(dtype, {outputs, per_group, kernel[0], kernel[1]}),
              bias = random.array(dtype, {outputs});
  const Array mask = random.array(dtype, {batch, offset_groups * taps, out[0], out[1]});
  const bool modulated = !random.one_in(3);
  Array output(dtype, {batch, outputs, out[0], out[1]}), to_input(dtype, input.sizes),
      to_offset(offset.dtype, offset.sizes);
  Array to_weight(dtype, weight.sizes), to_bias(dtype, bias.sizes), to_mask(dtype, mask.sizes);
  const Tensor grad_output = random.gradient(dtype, output.sizes);
  const Array upstream(grad_output);

  for (int64_t e = 0; e < std::ssize(output.values); ++e) {
    const int64_t j = e % out[1], i = e / out[1] % out[0], o = e / out.product() % outputs,
                  b = e / out.product() / outputs;
    const double gradient = upstream.values[e];
    output.values[e] = modulated ? bias[{o}] : 0;
    to_bias[{o}] += gradient;
    for (int64_t w = 0; w < per_group * taps; ++w) {
      const int64_t c = (o / (outputs / groups) * per_group) + (w / taps), tap = w % taps, tap_y = tap / kernel[1];
      const int64_t k = (c / (channels / offset_groups) * taps) + tap, element = (o * per_group * taps) + w;
      const double y = (i * stride[0]) - padding[0] + (tap_y * dilation[0]) + offset[{b, 2 * k, i, j}];
      const double x = (j * stride[1]) - padding[1] + (tap % kernel[1] * dilation[1]) + offset[{b, (2 * k) + 1, i, j}];
      const double factor = weight.values[element], gate = modulated ? mask[{b, k, i, j}] : 1;
      for (const Neighbour& n : neighbours(y, x, size[0], size[1])) {
        const double stored = input[{b, c, n.y, n.x}];
        output.values[e] += factor * gate * n.share * stored;
        to_input[{b, c, n.y, n.x}] += factor * gate * n.share * gradient;
        to_weight.values[element] += gate * n.share * stored * gradient;
        to_mask[{b, k, i, j}] += factor * n.share * stored * gradient;
        to_offset[{b, 2 * k, i, j}] += factor * gate * n.grad_y * stored * gradient;
        to_offset[{b, (2 * k) + 1, i, j}] += factor * gate * n.grad_x * stored * gradient;
      }
    }
  }

  const Tensor stored[] = {random.with_any_strides(input), random.with_any_strides(offset),
                           random.with_any_strides(weight), random.with_any_strides(bias),
                           random.with_any_strides(mask)};
  DeformConvInputs inputs{stored[0], stored[1], stored[2], {}, {}, stride, padding, dilation};
  if (modulated) inputs.bias = stored[3], inputs.mask = stored[4];
  const auto wanted = [&] { return !random.one_in(4); };
  const DeformConvNeeds needs{wanted(), wanted(), wanted(), modulated && wanted(), modulated && wanted()};
  const Layout layout = random.layout();
  const auto results = results_for_any_threads([&](Context& context) {
    const DeformConvGradients to = deform_conv2d_backward(context, grad_output, inputs, needs, layout);
    return std::vector{deform_conv2d(context, inputs), to.input, to.offset, to.weight, to.bias, to.mask};
  });
  expect_close("output", results[0], output, dtype);
  expect_gradient("input", needs.input, results[1], to_input, dtype);
  expect_gradient("offset", needs.offset, results[2], to_offset, dtype);
  expect_gradient("weight", needs.weight, results[3], to_weight, dtype);
  expect_gradient("bias", needs.bias, results[4], to_bias, dtype);
  expect_gradient("mask", needs.mask, results[5], to_mask, dtype);
}

TEST(deform_conv2d_matches_the_definition) {
  for_each_seed(40, [](Random& random) {
    const int64_t groups = random.integer(1, 2), offset_groups = random.integer(1, 3);
    check_convolution(random, 3, groups * offset_groups * random.integer(1, 4), groups * random.size(9), groups,
                      offset_groups);
  });
}

TEST(deform_conv2d_handles_many_tiles_and_long_rows) {
  for_each_seed(3, [](Random& random) { check_convolution(random, 30, 2, 1, 1, 2); });
  for_each_seed(2, [](Random& random) { check_convolution(random, 2, 259, 2, 1, 1); });
  for_each_seed(2, [](Random& random) { check_convolution(random, 2, 2, 259, 1, 1); });
}

}  // namespace
}  // namespace driveops::testing
