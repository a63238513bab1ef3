#include "driveops/points/splat_gaussians/splat_gaussians.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& features, const Tensor& means, const Tensor& precisions, const Tensor& opacities,
               const Tensor& windows, const Tensor& points, bool occupancy) {
  TorchContext context("splat_gaussians", features);
  splat_gaussians(context, {context.view(features), context.view(means), context.view(precisions),
                            context.view(opacities), context.view(windows), context.view(points), occupancy});
  return context.output();
}

auto backward(const Tensor& grad_output, const Tensor& features, const Tensor& means, const Tensor& precisions,
              const Tensor& opacities, const Tensor& windows, const Tensor& points, bool occupancy, bool needs_features,
              bool needs_means, bool needs_precisions, bool needs_opacities) {
  TorchContext context("splat_gaussians_backward", grad_output);
  splat_gaussians_backward(context, context.view(grad_output),
                           {context.view(features), context.view(means), context.view(precisions),
                            context.view(opacities), context.view(windows), context.view(points), occupancy},
                           needs_features, needs_means, needs_precisions, needs_opacities);
  return context.outputs<4>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("splat_gaussians", boxed<&forward>);
  library.impl("_splat_gaussians_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
