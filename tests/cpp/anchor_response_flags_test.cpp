#include "driveops/boxes/anchor_response_flags/anchor_response_flags.h"

#include <cmath>

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

Array expected_flags(const Array& boxes, const Dims& map, const Dims& stride, int64_t num_anchors) {
  Array flags(DType::kUInt8, {map[0] * map[1] * num_anchors});
  for (int64_t box = 0; box < boxes.sizes[0]; ++box) {
    const double column = std::floor((boxes[{box, 0}] + boxes[{box, 2}]) / 2 / stride[0]);
    const double row = std::floor((boxes[{box, 1}] + boxes[{box, 3}]) / 2 / stride[1]);
    const bool on_the_map = column >= 0 && column < map[1] && row >= 0 && row < map[0];
    if (!on_the_map) continue;
    const auto cell = static_cast<int64_t>((row * map[1]) + column);
    for (int64_t anchor = 0; anchor < num_anchors; ++anchor) flags.values[(cell * num_anchors) + anchor] = 1;
  }
  return flags;
}

TEST(anchor_response_flags_match_the_definition) {
  for_each_seed(100, [](Random& random) {
    const Dims map{random.size(9), random.size(13)};
    // 41 and 47 times their float32 reciprocals are less than 1.
    const Dims stride{random.pick({1, 3, 8, 41}), random.pick({2, 7, 16, 47})};
    const int64_t num_anchors = random.size(5);
    const DType dtype = random.floating_type();
    Array boxes(dtype, {random.size(40), 4});
    for (int64_t index = 0; index < std::ssize(boxes.values); ++index) {
      const int axis = index % 2;
      const double edge = 0.5 * stride[axis] * random.integer(-4, (2 * map[1 - axis]) + 4);  // centres hit borders
      boxes.values[index] = rounded(dtype, random.one_in(20) ? random.hostile_value() : edge);
    }
    const Tensor stored = random.with_any_strides(boxes);
    const Array flags = result_for_any_threads(
        [&](Context& context) { return anchor_response_flags(context, stored, map, stride, num_anchors); });
    expect_equal("flags", flags, expected_flags(boxes, map, stride, num_anchors));
  });
}

TEST(anchor_response_flags_refuse_bad_grids) {
  TestContext context;
  const Tensor boxes(Array(DType::kFloat32, {1, 4}));
  expect_refusal("stride", [&] { anchor_response_flags(context, boxes, {2, 3}, {8, 0}, 1); });
  expect_refusal("featmap_size", [&] { anchor_response_flags(context, boxes, {INT64_MAX, 3}, {8, 8}, 1); });
}

}  // namespace
}  // namespace driveops::testing
