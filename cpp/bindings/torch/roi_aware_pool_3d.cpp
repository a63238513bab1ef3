#include "driveops/boxes/roi_aware_pool_3d/roi_aware_pool_3d.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& features, const Tensor& points, const Tensor& boxes, const Integers& output_size,
               int64_t mode, int64_t max_points, bool open_sides, bool from_bottom) {
  TorchContext context("roi_aware_pool_3d", features);
  roi_aware_pool_3d(context, {context.view(features), context.view(points), context.view(boxes), Dims(output_size),
                              static_cast<Reduction>(mode), max_points, open_sides, from_bottom});
  return context.output();
}

Tensor backward(const Tensor& grad_output, const Tensor& features, const Tensor& points, const Tensor& boxes,
                const Integers& output_size, int64_t mode, int64_t max_points, bool open_sides, bool from_bottom) {
  TorchContext context("roi_aware_pool_3d_backward", grad_output);
  roi_aware_pool_3d_backward(context, context.view(grad_output),
                             {context.view(features), context.view(points), context.view(boxes), Dims(output_size),
                              static_cast<Reduction>(mode), max_points, open_sides, from_bottom});
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("roi_aware_pool_3d", boxed<&forward>);
  library.impl("_roi_aware_pool_3d_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
