#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& features, const Tensor& spatial_shapes, const Tensor& level_start_index,
               const Tensor& sampling_locations, const Tensor& weights) {
  TorchContext context("deformable_aggregation", features);
  deformable_aggregation(context,
                         {context.view(features), context.view(spatial_shapes), context.view(level_start_index),
                          context.view(sampling_locations), context.view(weights)});
  return context.output();
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad_output, const Tensor& features,
                                            const Tensor& spatial_shapes, const Tensor& level_start_index,
                                            const Tensor& sampling_locations, const Tensor& weights,
                                            bool needs_features, bool needs_sampling_locations, bool needs_weights,
                                            bool deterministic) {
  TorchContext context("deformable_aggregation_backward", grad_output, deterministic);
  deformable_aggregation_backward(
      context, context.view(grad_output),
      {context.view(features), context.view(spatial_shapes), context.view(level_start_index),
       context.view(sampling_locations), context.view(weights)},
      {needs_features, needs_sampling_locations, needs_weights});
  return {context.output(0), context.output(1), context.output(2)};
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("deformable_aggregation", boxed<&forward>);
  library.impl("_deformable_aggregation_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
