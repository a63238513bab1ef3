// The boxes here have no angle, so that intervals are an exact oracle, and many of their faces coincide.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "driveops/boxes/box_iou/box_iou.h"
#include "driveops/boxes/nms/nms.h"
#include "driveops/boxes/points_in_boxes/points_in_boxes.h"
#include "driveops/boxes/roi_aware_pool_3d/roi_aware_pool_3d.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

// Rows of x, y, z, and then of length, width, height and angle if there are seven columns. A side may be 0.
Array on_a_lattice(Random& random, DType dtype, const Dims& sizes) {
  Array rows(dtype, sizes);
  for (int64_t index = 0; index < std::ssize(rows.values); ++index) {
    const int64_t column = index % sizes[sizes.rank() - 1];
    rows.values[index] = column < 3 ? random.integer(-6, 6) / 2.0 : column < 6 ? random.integer(0, 6) : 0;
  }
  return rows;
}

double iou(const double* first, const double* second, int num_axes) {
  double common = 1;
  double sizes[2] = {1, 1};
  for (int axis = 0; axis < num_axes; ++axis) {
    const double reach = ((first[3 + axis] + second[3 + axis]) / 2) - std::abs(first[axis] - second[axis]);
    common *= std::max(std::min({reach, first[3 + axis], second[3 + axis]}), 0.0);
    sizes[0] *= first[3 + axis];
    sizes[1] *= second[3 + axis];
  }
  return common > 0 ? common / (sizes[0] + sizes[1] - common) : 0;
}

bool holds(const double* box, const double* point) {
  return std::ranges::all_of(std::initializer_list{0, 1, 2}, [&](int axis) {
    return box[3 + axis] > 0 && std::abs(point[axis] - box[axis]) <= box[3 + axis] / 2;
  });
}

TEST(box_iou_of_a_turned_scene_is_that_of_intervals) {
  for_each_seed(40, [](Random& random) {
    Array boxes[2] = {on_a_lattice(random, DType::kFloat64, {random.size(20), 7}),
                      on_a_lattice(random, DType::kFloat64, {random.size(40), 7})};
    Array expected(DType::kFloat64, {boxes[0].sizes[0], boxes[1].sizes[0]});
    for (int64_t row = 0; row < expected.sizes[0]; ++row) {
      for (int64_t column = 0; column < expected.sizes[1]; ++column)
        expected[{row, column}] = iou(&boxes[0][{row, 0}], &boxes[1][{column, 0}], 3);
    }
    const double angle = random.real(-4, 4);
    for (Array& list : boxes) {
      for (int64_t row = 0; row < list.sizes[0]; ++row) {
        const double x = list[{row, 0}];
        list[{row, 0}] = (x * std::cos(angle)) - (list[{row, 1}] * std::sin(angle));
        list[{row, 1}] = (x * std::sin(angle)) + (list[{row, 1}] * std::cos(angle));
        list[{row, 6}] = angle;
      }
    }
    const Tensor first = random.with_any_strides(boxes[0]);
    const Tensor second = random.with_any_strides(boxes[1]);
    const Array actual =
        result_for_any_threads([&](Context& context) { return box_iou(context, first, second, {IouShape::kCuboid}); });
    expect_close("iou", actual, expected, DType::kFloat64);
  });
}

TEST(box_iou_is_in_range_or_nan_on_hostile_boxes_with_gradients) {
  for_each_seed(90, [](Random& random) {
    const auto [shape, num_columns] =
        random.pick({std::pair{IouShape::kRotated, 5}, {IouShape::kCuboid, 7}, {IouShape::kQuadrilateral, 8}});
    const IouOptions options{shape, random.pick({IouMode::kOverUnion, IouMode::kOverFirst}), random.one_in(2)};
    const int64_t count = random.size(20);
    const auto hostile_boxes = [&, columns = num_columns](int64_t rows) {
      Array boxes = random.array(random.floating_type(), {rows, columns});
      for (double& value : boxes.values)
        value = rounded(boxes.dtype, random.one_in(30) ? random.hostile_value() : value + 0.7);
      return random.with_any_strides(boxes);
    };
    const Tensor first = hostile_boxes(count);
    const Tensor second = hostile_boxes(options.paired ? count : random.size(20));
    const Tensor upstream = random.gradient(first.dtype, options.paired ? Dims{count} : Dims{count, second.sizes[0]});
    const std::vector<Array> results = results_for_any_threads([&](Context& context) {
      const IouGradients gradients = box_iou_backward(context, upstream, first, second, options, true, true);
      return std::vector{box_iou(context, first, second, options), gradients.boxes1, gradients.boxes2};
    });
    EXPECT(std::ranges::none_of(results[0].values, [](double value) { return value < 0 || value > 1; }));
  });
}

TEST(nms_is_the_greedy_choice) {
  for_each_seed(60, [](Random& random) {
    const int64_t count = random.size(random.one_in(8) ? 700 : 150);  // a Frontier has 256
    Array boxes = on_a_lattice(random, random.floating_type(), {count, 7});
    Array scores(random.floating_type(), {count});
    Array labels(random.index_type(), {count});
    for (int64_t box = 0; box < count; ++box) {
      scores[{box}] = random.integer(-5, 5);
      labels[{box}] = random.integer(0, 2);
      if (random.one_in(20)) boxes[{box, 0}] = kInfinity;
    }
    const NmsOptions options{NmsShape::kFromAbove, random.pick({0.0, 0.25, 0.5}), random.integer(0, count + 9), true};
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t box) { return std::pair(-scores[{box}], box); });
    std::vector<double> kept;
    for (const int64_t box : order) {
      const auto suppresses = [&](int64_t other) {
        const bool finite = std::isfinite(boxes[{box, 0}] + boxes[{other, 0}]);
        return finite && labels[{other}] == labels[{box}] &&
               iou(&boxes[{other, 0}], &boxes[{box, 0}], 2) > options.iou_threshold;
      };
      if (std::ranges::none_of(kept, suppresses)) kept.push_back(box);
    }
    kept.resize(options.max_count, -1);

    const Tensor stored[] = {random.with_any_strides(boxes), random.with_any_strides(scores),
                             random.with_any_strides(labels)};
    const Array actual = result_for_any_threads(
        [&](Context& context) { return nms(context, stored[0], stored[1], stored[2], options); });
    expect_equal("kept", actual, Array(DType::kInt64, {options.max_count}, kept));
  });
}

TEST(points_in_boxes_and_their_pooling_match_the_definition) {
  for_each_seed(40, [](Random& random) {
    const int64_t num_points = random.size(random.one_in(5) ? 3000 : 300);  // a task has 1024
    const int64_t num_boxes = random.size(6);
    const int64_t num_channels = random.channels();
    Array points = on_a_lattice(random, random.floating_type(), {1, num_points, 3});
    for (double& value : points.values)
      value = random.one_in(50) ? rounded(points.dtype, random.hostile_value()) : value;
    Array boxes = on_a_lattice(random, random.floating_type(), {1, num_boxes, 7});
    const Array features = random.array(random.floating_type(), {1, num_points, num_channels});
    const Tensor upstream = random.gradient(features.dtype, {1, num_boxes, 2, 1, 1, num_channels});
    const Array grad_output(upstream);

    Array first_boxes(DType::kInt64, {1, num_points}, std::vector<double>(num_points, -1));
    Array inside(DType::kBool, {1, num_points, num_boxes});
    Array pooled(features.dtype, upstream.sizes);
    Array gradient(features.dtype, features.sizes);
    for (int64_t box = num_boxes - 1; box >= 0; --box) {
      std::map<int64_t, std::vector<int64_t>> cells;
      for (int64_t point = 0; point < num_points; ++point) {
        if (!holds(&boxes[{0, box, 0}], &points[{0, point, 0}])) continue;
        first_boxes[{0, point}] = box;
        inside[{0, point, box}] = 1;
        cells[points[{0, point, 0}] >= boxes[{0, box, 0}] ? 1 : 0].push_back(point);
      }
      for (const auto& [cell, members] : cells) {
        for (int64_t channel = 0; channel < num_channels; ++channel) {
          const int64_t argmax =
              std::ranges::max(members, {}, [&](int64_t point) { return features[{0, point, channel}]; });
          pooled[{0, box, cell, 0, 0, channel}] = features[{0, argmax, channel}];
          gradient[{0, argmax, channel}] += grad_output[{0, box, cell, 0, 0, channel}];
        }
      }
    }

    const Tensor stored[] = {random.with_any_strides(features), random.with_any_strides(points),
                             random.with_any_strides(boxes)};
    const RoiAwareInputs inputs{stored[0], stored[1], stored[2], {2, 1, 1}};
    const std::vector<Array> results = results_for_any_threads([&](Context& context) {
      return std::vector{points_in_boxes(context, inputs.points, inputs.boxes), roi_aware_pool_3d(context, inputs),
                         roi_aware_pool_3d_backward(context, upstream, inputs),
                         sample_points_in_boxes(context, inputs.points, inputs.boxes, 7),
                         points_in_boxes_mask(context, inputs.points, inputs.boxes)};
    });
    expect_equal("first boxes", results[0], first_boxes);
    expect_equal("mask", results[4], inside);
    expect_equal("pooled", results[1], pooled);
    expect_close("gradient", results[2], gradient, features.dtype);
    for (int64_t slot = 0; slot < num_boxes * 7; ++slot) {
      const auto point = static_cast<int64_t>(results[3].values[slot]);
      EXPECT(point == -1 || holds(&boxes[{0, slot / 7, 0}], &points[{0, point, 0}]));
    }
  });
}

}  // namespace
}  // namespace driveops::testing
