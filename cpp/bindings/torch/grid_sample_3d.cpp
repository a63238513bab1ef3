#include "driveops/camera/grid_sample_3d/grid_sample_3d.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

GridSampleOptions options_of(int64_t mode, int64_t padding_mode, bool align_corners) {
  return {static_cast<Interpolation>(mode), static_cast<Padding>(padding_mode), align_corners};
}

Tensor forward(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding_mode, bool align_corners) {
  TorchContext context("grid_sample_3d", input);
  grid_sample_3d(context, context.view(input), context.view(grid), options_of(mode, padding_mode, align_corners));
  return context.output();
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad_output, const Tensor& input, const Tensor& grid, int64_t mode,
                                    int64_t padding_mode, bool align_corners, bool needs_input, bool needs_grid,
                                    bool channels_last, bool deterministic) {
  TorchContext context("grid_sample_3d_backward", grad_output, deterministic);
  grid_sample_3d_backward(context, context.view(grad_output), context.view(input), context.view(grid),
                          options_of(mode, padding_mode, align_corners),
                          {needs_input, needs_grid, layout_for(channels_last)});
  return {context.output(0), context.output(1)};
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("grid_sample_3d", boxed<&forward>);
  library.impl("_grid_sample_3d_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
