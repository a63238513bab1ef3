#include <cstring>

#include "driveops/boxes/point_scan.h"
#include "driveops/boxes/points_in_boxes/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// A task owns a few blocks of points, which stay in the first cache while every box meets them. It calls
// `start(points)` for them, numbered through the batch, and then `visit(point, box)` by rising box. That returns
// whether it has just settled the point, and the task ends once all are settled.
template <class Start, class Visit>
void for_each_point_in_a_box(Context& context, const PointsAndBoxes& scene, const Start& start, const Visit& visit) {
  const PointScan scan(context, scene);
  const Partition runs{scan.num_blocks(), 8};
  Workers(context, scan.operations()).run(scene.batch_size() * runs.count(), [&](int64_t task, int) {
    const int64_t batch = task / runs.count();
    const Range blocks = runs[task % runs.count()];
    const int64_t first = batch * scene.num_points();
    const Range points{first + (blocks.begin * PointScan::kBlockPoints),
                       first + minimum(blocks.end * PointScan::kBlockPoints, scene.num_points())};
    start(points);
    for (int64_t box = 0, unsettled = points.size(); box < scene.num_boxes() && unsettled > 0; ++box) {
      scan.for_each_inside(batch, box, blocks, [&](int64_t point, const LocalPoint<double>&) DRIVEOPS_INLINE_LAMBDA {
        unsettled -= visit(first + point, box) ? 1 : 0;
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
  const PointScan scan(context, scene);
  const int64_t num_samples = samples.sizes[2];
  const Workers workers(context, scan.operations() + static_cast<double>(samples.numel()));
  workers.run_ranges(scene.batch_size() * scene.num_boxes(), [&](Range boxes, int) {
    for (int64_t box = boxes.begin; box < boxes.end; ++box) {
      int64_t* points = samples.as<int64_t>() + (box * num_samples);
      int64_t count = 0;
      scan.for_each_inside(box / scene.num_boxes(), box % scene.num_boxes(), {0, scan.num_blocks()},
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
