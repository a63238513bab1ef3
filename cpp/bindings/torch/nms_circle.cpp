#include "driveops/boxes/nms_circle/nms_circle.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& centers, const Tensor& scores, double radius, const OptionalTensor& radii,
               const OptionalTensor& labels, int64_t max_count, bool padded) {
  TorchContext context("nms_circle", centers);
  nms_circle(context, context.view(centers), context.view(scores), context.view(labels),
             {radius, context.view(radii), max_count, padded});
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) { library.impl("nms_circle", boxed<&forward>); }

}  // namespace driveops::torch_binding
