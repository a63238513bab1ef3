#include "driveops/boxes/assign_anchors/assign_anchors.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& anchors, const Tensor& boxes, const OptionalTensor& anchor_classes,
               const OptionalTensor& box_classes, const Reals& positive_iou, const Reals& negative_iou,
               const Reals& min_iou, bool steal) {
  TorchContext context("assign_anchors", anchors);
  assign_anchors(context,
                 {context.view(anchors), context.view(boxes), context.view(anchor_classes), context.view(box_classes)},
                 {positive_iou, negative_iou, min_iou, steal});
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("assign_anchors", boxed<&forward>); }

}  // namespace driveops::torch_binding
