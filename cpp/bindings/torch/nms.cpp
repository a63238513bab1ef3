#include "driveops/boxes/nms/nms.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

template <NmsShape kShape>
Tensor forward(const Tensor& boxes, const Tensor& scores, double iou_threshold, const OptionalTensor& labels,
               int64_t max_count, bool padded) {
  TorchContext context(name_of(kShape), boxes);
  nms(context, context.view(boxes), context.view(scores), context.view(labels),
      {kShape, iou_threshold, max_count, padded});
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("nms_cxcywh", boxed<&forward<NmsShape::kAxisAligned>>);
  library.impl("nms_rotated", boxed<&forward<NmsShape::kRotated>>);
  library.impl("nms_bev", boxed<&forward<NmsShape::kFromAbove>>);
}

}  // namespace driveops::torch_binding
