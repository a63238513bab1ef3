#include "driveops/boxes/anchor_response_flags/anchor_response_flags.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& boxes, const Integers& featmap_size, const Integers& stride, int64_t num_base_anchors) {
  TorchContext context("anchor_response_flags", boxes);
  anchor_response_flags(context, context.view(boxes), Dims(featmap_size), Dims(stride), num_base_anchors);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("anchor_response_flags", boxed<&forward>); }

}  // namespace driveops::torch_binding
