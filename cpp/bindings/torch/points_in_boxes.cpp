#include "driveops/boxes/points_in_boxes/points_in_boxes.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor run_points_in_boxes(const Tensor& points, const Tensor& boxes, bool from_bottom) {
  TorchContext context("points_in_boxes", points);
  points_in_boxes(context, context.view(points), context.view(boxes), from_bottom);
  return context.output();
}

Tensor run_points_in_boxes_mask(const Tensor& points, const Tensor& boxes, bool from_bottom) {
  TorchContext context("points_in_boxes_mask", points);
  points_in_boxes_mask(context, context.view(points), context.view(boxes), from_bottom);
  return context.output();
}

Tensor run_sample_points_in_boxes(const Tensor& points, const Tensor& boxes, int64_t num_samples, bool from_bottom) {
  TorchContext context("sample_points_in_boxes", points);
  sample_points_in_boxes(context, context.view(points), context.view(boxes), num_samples, from_bottom);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("points_in_boxes", boxed<&run_points_in_boxes>);
  library.impl("points_in_boxes_mask", boxed<&run_points_in_boxes_mask>);
  library.impl("sample_points_in_boxes", boxed<&run_sample_points_in_boxes>);
}

}  // namespace driveops::torch_binding
