#include <array>

#include "driveops/driveops.h"
#include "support/harness.h"
#include "support/plans.h"

namespace driveops::testing {
namespace {

constexpr DType kReal = DType::kFloat32;
constexpr DType kIndex = DType::kInt64;

TEST(overlaps_and_suppression_run_as_planned) {
  Random random(0);
  const Tensor boxes = uniform(random, kReal, {90, 5}, 1, 9);
  const Tensor cuboids = uniform(random, kReal, {90, 7}, 1, 9);
  const Tensor corners = uniform(random, kReal, {9, 8});
  const Tensor centers = uniform(random, kReal, {90, 2});
  const Tensor scores = uniform(random, kReal, {90});
  const Tensor labels = uniform(random, kIndex, {90}, 0, 2);
  expect_output_as_planned([&](Context& on) { return box_iou(on, boxes, boxes, {}); });
  expect_output_as_planned([&](Context& on) { return box_iou(on, cuboids, cuboids, {IouShape::kCuboid}); });
  expect_output_as_planned([&](Context& on) { return box_iou(on, corners, corners, {IouShape::kQuadrilateral}); });
  expect_output_as_planned([&](Context& on) { return nms(on, boxes, scores, labels, {}); });
  expect_output_as_planned([&](Context& on) { return nms(on, boxes, scores, labels, {.iou_threshold = 1}); });
  expect_output_as_planned([&](Context& on) { return nms(on, cuboids, scores, labels, {NmsShape::kFromAbove}); });
  expect_output_as_planned([&](Context& on) { return nms_circle(on, centers, scores, labels, {0.2, std::nullopt}); });
}

TEST(points_in_boxes_run_as_planned) {
  Random random(0);
  const Tensor points = uniform(random, kReal, {2, 300, 3}, 0, 4);
  const Tensor boxes = uniform(random, kReal, {2, 9, 7}, 1, 3);
  expect_output_as_planned([&](Context& on) { return points_in_boxes(on, points, boxes); });
  expect_output_as_planned([&](Context& on) { return points_in_boxes_mask(on, points, boxes); });
  expect_output_as_planned([&](Context& on) { return sample_points_in_boxes(on, points, boxes, 8); });
  expect_output_as_planned([&](Context& on) { return roi_aware_pool_3d(on, {points, points, boxes, {2, 3, 2}}); });
}

TEST(training_targets_run_as_planned) {
  Random random(0);
  const Tensor anchors = uniform(random, kReal, {200, 7}, 1, 5);
  const Tensor boxes = uniform(random, kReal, {2, 9, 7}, 1, 5);
  const Tensor rectangles = uniform(random, kReal, {9, 4}, 0, 8);
  const Tensor labels = uniform(random, kIndex, {2, 9}, 0, 2);
  const Tensor cells = uniform(random, kIndex, {2, 9, 2}, 0, 7);
  const Tensor matches = uniform(random, kIndex, {2, 200}, -1, 8);
  const std::array half{0.5};
  const std::array<int64_t, 2> num_classes{1, 2};
  const std::array voxel_size{0.5, 0.5};
  expect_output_as_planned([&](Context& on) {
    return assign_anchors(on, {anchors, boxes, std::nullopt, std::nullopt}, {half, half, half});
  });
  expect_output_as_planned([&](Context& on) { return anchor_residuals(on, anchors, boxes, matches, false); });
  expect_output_as_planned([&](Context& on) { return anchor_response_flags(on, rectangles, {4, 4}, {2, 2}, 3); });
  expect_output_as_planned([&](Context& on) { return draw_heatmaps(on, cells, labels, labels, 3, {8, 8}); });
  expect_output_as_planned([&](Context& on) { return linear_assignment(on, boxes, std::nullopt); });
  expect_runs_as_planned([&](Context& on, StateResults state) {
    const CenterTargets targets = center_targets(on, boxes, labels, {num_classes, {8, 8}, voxel_size, voxel_size});
    state({{"heatmaps", targets.heatmaps},
           {"regression", targets.regression},
           {"indices", targets.indices},
           {"mask", targets.mask},
           {"box_indices", targets.box_indices},
           {"cells", targets.cells},
           {"radii", targets.radii}});
  });
}

}  // namespace
}  // namespace driveops::testing
