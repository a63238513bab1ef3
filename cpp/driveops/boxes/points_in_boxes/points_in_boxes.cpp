#include "driveops/boxes/points_in_boxes/points_in_boxes.h"

#include "driveops/boxes/points_in_boxes/kernels.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

PointsAndBoxes checked_scene(const Checker& check, const TensorView& points, const TensorView& boxes,
                             bool from_bottom) {
  check.floating("points", points, {"B", "N", 3});
  check.floating("boxes", boxes, {{"B", points.sizes[0]}, "M", 7});
  return {points, boxes, from_bottom};
}

}  // namespace

TensorView points_in_boxes(Context& context, const TensorView& points, const TensorView& boxes, bool from_bottom) {
  const PointsAndBoxes scene = checked_scene(Checker("points_in_boxes"), points, boxes, from_bottom);

  const TensorView first_boxes = new_output(context, DType::kInt64, {scene.batch_size(), scene.num_points()});
  if (first_boxes.numel() > 0) DRIVEOPS_KERNEL(context, points_in_boxes)(context, scene, first_boxes);
  return first_boxes;
}

TensorView points_in_boxes_mask(Context& context, const TensorView& points, const TensorView& boxes, bool from_bottom) {
  const Checker check("points_in_boxes_mask");
  const PointsAndBoxes scene = checked_scene(check, points, boxes, from_bottom);
  const Dims sizes{scene.batch_size(), scene.num_points(), scene.num_boxes()};
  check.addressable("boxes", sizes);

  const TensorView mask = new_output(context, DType::kBool, sizes);
  if (mask.numel() > 0) DRIVEOPS_KERNEL(context, points_in_boxes_mask)(context, scene, mask);
  return mask;
}

TensorView sample_points_in_boxes(Context& context, const TensorView& points, const TensorView& boxes,
                                  int64_t num_samples, bool from_bottom) {
  const Checker check("sample_points_in_boxes");
  const PointsAndBoxes scene = checked_scene(check, points, boxes, from_bottom);
  check.integer("num_samples", num_samples, 1);
  const Dims sizes{scene.batch_size(), scene.num_boxes(), num_samples};
  check.addressable("num_samples", sizes);

  const TensorView samples = new_output(context, DType::kInt64, sizes);
  if (samples.numel() > 0) DRIVEOPS_KERNEL(context, sample_points_in_boxes)(context, scene, samples);
  return samples;
}

}  // namespace driveops
