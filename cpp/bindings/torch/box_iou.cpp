#include "driveops/boxes/box_iou/box_iou.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

template <IouShape kShape>
Tensor forward(const Tensor& boxes1, const Tensor& boxes2, int64_t mode, bool paired) {
  TorchContext context(name_of(kShape), boxes1);
  box_iou(context, context.view(boxes1), context.view(boxes2), {kShape, static_cast<IouMode>(mode), paired});
  return context.output();
}

template <IouShape kShape>
std::tuple<Tensor, Tensor> backward(const Tensor& grad_output, const Tensor& boxes1, const Tensor& boxes2, int64_t mode,
                                    bool paired, bool needs_boxes1, bool needs_boxes2) {
  TorchContext context(name_of(kShape), grad_output);
  box_iou_backward(context, context.view(grad_output), context.view(boxes1), context.view(boxes2),
                   {kShape, static_cast<IouMode>(mode), paired}, needs_boxes1, needs_boxes2);
  return {context.output(0), context.output(1)};
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("box_iou_rotated", boxed<&forward<IouShape::kRotated>>);
  library.impl("box_iou_3d", boxed<&forward<IouShape::kCuboid>>);
  library.impl("box_iou_quadrilateral", boxed<&forward<IouShape::kQuadrilateral>>);
  library.impl("_box_iou_rotated_backward", boxed<&backward<IouShape::kRotated>>);
  library.impl("_box_iou_3d_backward", boxed<&backward<IouShape::kCuboid>>);
  library.impl("_box_iou_quadrilateral_backward", boxed<&backward<IouShape::kQuadrilateral>>);
}

}  // namespace driveops::torch_binding
