#include "driveops/camera/bev_pool/bev_pool.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& feats, const Tensor& coords, const Integers& grid_size) {
  TorchContext context("bev_pool");
  bev_pool(context, view_of(feats), view_of(coords), Dims(grid_size));
  return context.output();
}

Tensor backward(const Tensor& grad_output, const Tensor& coords) {
  TorchContext context("bev_pool_backward");
  bev_pool_backward(context, view_of(grad_output), view_of(coords));
  return context.output();
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(driveops, CPU, library) {
  library.impl("bev_pool", TORCH_BOX(&forward));
  library.impl("_bev_pool_backward", TORCH_BOX(&backward));
}

}  // namespace driveops::torch_binding
