#include "driveops/points/scatter_pillars/scatter_pillars.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& features, const Tensor& coords, const Integers& grid_size, bool channels_last) {
  TorchContext context("scatter_pillars", features);
  scatter_pillars(context, context.view(features), context.view(coords), Dims(grid_size), layout_for(channels_last));
  return context.output();
}

Tensor backward(const Tensor& grad_output, const Tensor& coords) {
  TorchContext context("scatter_pillars_backward", grad_output);
  scatter_pillars_backward(context, context.view(grad_output), context.view(coords));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("scatter_pillars", boxed<&forward>);
  library.impl("_scatter_pillars_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
