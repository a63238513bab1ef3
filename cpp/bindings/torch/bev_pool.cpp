#include "driveops/camera/bev_pool/bev_pool.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& feats, const Tensor& coords, const Integers& grid_size, bool deterministic) {
  TorchContext context("bev_pool", feats, deterministic);
  bev_pool(context, context.view(feats), context.view(coords), Dims(grid_size));
  return context.output();
}

Tensor backward(const Tensor& grad_output, const Tensor& coords) {
  TorchContext context("bev_pool_backward", grad_output);
  bev_pool_backward(context, context.view(grad_output), context.view(coords));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("bev_pool", boxed<&forward>);
  library.impl("_bev_pool_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
