#include "driveops/points/rays/rays.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

RayInputs ray_inputs(const TorchContext& context, const Tensor& origins, const Tensor& directions, const Tensor& grid) {
  return {context.view(origins), context.view(directions), context.view(grid)};
}

auto cast_forward(const Tensor& origins, const Tensor& directions, const Tensor& occupancy, double threshold) {
  TorchContext context("cast_rays", origins);
  cast_rays(context, ray_inputs(context, origins, directions, occupancy), threshold);
  return context.outputs<3>();
}

auto cast_backward(const Tensor& grad_output, const Tensor& origins, const Tensor& directions,
                   const Integers& occupancy_size, const Tensor& argmax, bool needs_origins, bool needs_directions) {
  TorchContext context("cast_rays_backward", grad_output);
  cast_rays_backward(context, context.view(grad_output), context.view(origins), context.view(directions),
                     Dims(occupancy_size), context.view(argmax), needs_origins, needs_directions);
  return context.outputs<2>();
}

Tensor render_forward(const Tensor& origins, const Tensor& directions, const Tensor& densities) {
  TorchContext context("render_rays", origins);
  render_rays(context, ray_inputs(context, origins, directions, densities));
  return context.output();
}

auto render_backward(const Tensor& grad_output, const Tensor& origins, const Tensor& directions,
                     const Tensor& densities, bool needs_origins, bool needs_directions, bool needs_densities,
                     bool deterministic) {
  TorchContext context("render_rays_backward", grad_output, deterministic);
  render_rays_backward(context, context.view(grad_output), ray_inputs(context, origins, directions, densities),
                       needs_origins, needs_directions, needs_densities);
  return context.outputs<3>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("cast_rays", boxed<&cast_forward>);
  library.impl("_cast_rays_backward", boxed<&cast_backward>);
  library.impl("render_rays", boxed<&render_forward>);
  library.impl("_render_rays_backward", boxed<&render_backward>);
}

}  // namespace driveops::torch_binding
