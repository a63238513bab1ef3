#include "driveops/points/group_points/group_points.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor run_group_points(const Tensor& features, const Tensor& indices) {
  TorchContext context("group_points", features);
  group_points(context, context.view(features), context.view(indices));
  return context.output();
}

Tensor run_group_points_backward(const Tensor& grad_output, const Tensor& indices, const Integers& feature_sizes,
                                 bool deterministic) {
  TorchContext context("group_points_backward", grad_output, deterministic);
  group_points_backward(context, context.view(grad_output), context.view(indices), Dims(feature_sizes));
  return context.output();
}

Tensor run_interpolate_points(const Tensor& features, const Tensor& indices, const Tensor& weights) {
  TorchContext context("interpolate_points", features);
  interpolate_points(context, {context.view(features), context.view(indices), context.view(weights)});
  return context.output();
}

auto run_interpolate_points_backward(const Tensor& grad_output, const Tensor& features, const Tensor& indices,
                                     const Tensor& weights, bool needs_features, bool needs_weights,
                                     bool deterministic) {
  TorchContext context("interpolate_points_backward", grad_output, deterministic);
  interpolate_points_backward(context, context.view(grad_output),
                              {context.view(features), context.view(indices), context.view(weights)}, needs_features,
                              needs_weights);
  return context.outputs<2>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("group_points", boxed<&run_group_points>);
  library.impl("_group_points_backward", boxed<&run_group_points_backward>);
  library.impl("interpolate_points", boxed<&run_interpolate_points>);
  library.impl("_interpolate_points_backward", boxed<&run_interpolate_points_backward>);
}

}  // namespace driveops::torch_binding
