// Brute force over points and boxes, with blocks of points culled by their AABBs.
#include <cstring>

#include "driveops/boxes/point_blocks.h"
#include "driveops/boxes/points_in_boxes/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// A task owns a few blocks of points, which stay in L1 while every box is tested. It calls `start(points)` for them,
// indexed through the batch, and then `visit(point, box)` by ascending box. That returns whether it has just finished
// the point, and the task ends once all are finished.
template <class Start, class Visit>
void for_each_point_in_a_box(Context& context, const PointsAndBoxes& scene, const Start& start, const Visit& visit) {
  const PointBlocks point_blocks(context, scene);
  const Partition runs{point_blocks.num_blocks(), 8};
  Workers(context, point_blocks.operations()).run(scene.batch_size() * runs.count(), [&](int64_t task, int) {
    const int64_t batch = task / runs.count();
    const Range blocks = runs[task % runs.count()];
    const int64_t first = batch * scene.num_points();
    const Range points{first + (blocks.begin * PointBlocks::kBlockPoints),
                       first + minimum(blocks.end * PointBlocks::kBlockPoints, scene.num_points())};
    start(points);
    for (int64_t box = 0, remaining = points.size(); box < scene.num_boxes() && remaining > 0; ++box) {
      point_blocks.for_each_inside(batch, box, blocks,
                                   [&](int64_t point, const LocalPoint<double>&) DRIVEOPS_INLINE_LAMBDA {
                                     remaining -= visit(first + point, box) ? 1 : 0;
                                     return true;
                                   });
    }
  });
}

}  // namespace

void points_in_boxes_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& first_boxes) {
  auto* boxes = first_boxes.as<int64_t>();
  for_each_point_in_a_box(
      context, scene, [&](Range points) { std::memset(boxes + points.begin, 0xff, points.size() * sizeof(int64_t)); },
      [&](int64_t point, int64_t box) {
        const bool is_first = boxes[point] < 0;
        boxes[point] = is_first ? box : boxes[point];
        return is_first;
      });
}

void points_in_boxes_mask_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& mask) {
  auto* flags = mask.as<uint8_t>();
  const int64_t num_boxes = scene.num_boxes();
  for_each_point_in_a_box(
      context, scene,
      [&](Range points) { std::memset(flags + (points.begin * num_boxes), 0, points.size() * num_boxes); },
      [&](int64_t point, int64_t box) {
        flags[(point * num_boxes) + box] = 1;
        return false;
      });
}

void sample_points_in_boxes_cpu(Context& context, const PointsAndBoxes& scene, const TensorView& samples) {
  const PointBlocks point_blocks(context, scene);
  const int64_t num_samples = samples.sizes[2];
  const Workers workers(context, point_blocks.operations() + static_cast<double>(samples.numel()));
  workers.run_ranges(scene.batch_size() * scene.num_boxes(), [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      int64_t* points = samples.as<int64_t>() + (box * num_samples);
      int64_t count = 0;
      point_blocks.for_each_inside(box / scene.num_boxes(), box % scene.num_boxes(), {0, point_blocks.num_blocks()},
                                   [&](int64_t point, const LocalPoint<double>&) DRIVEOPS_INLINE_LAMBDA {
                                     points[count++] = point;
                                     return count < num_samples;
                                   });
      if (count == 0) points[count++] = -1;
      for (; count < num_samples; count *= 2)
        std::memcpy(points + count, points, minimum(count, num_samples - count) * sizeof(int64_t));
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
