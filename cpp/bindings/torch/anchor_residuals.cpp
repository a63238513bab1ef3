#include "driveops/boxes/anchor_residuals/anchor_residuals.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& anchors, const Tensor& boxes, const Tensor& matches, bool from_bottom) {
  TorchContext context("anchor_residuals", anchors);
  anchor_residuals(context, context.view(anchors), context.view(boxes), context.view(matches), from_bottom);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("anchor_residuals", boxed<&forward>); }

}  // namespace driveops::torch_binding
