#include "driveops/camera/depth_weighted_attention/depth_weighted_attention.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& value, const Tensor& depth, const Tensor& spatial_shapes, const Tensor& level_start_index,
               const Tensor& sampling_locations, const Tensor& weights) {
  TorchContext context("depth_weighted_attention", value);
  depth_weighted_attention(
      context, {context.view(value), context.view(depth), context.view(spatial_shapes), context.view(level_start_index),
                context.view(sampling_locations), context.view(weights)});
  return context.output();
}

auto backward(const Tensor& grad_output, const Tensor& value, const Tensor& depth, const Tensor& spatial_shapes,
              const Tensor& level_start_index, const Tensor& sampling_locations, const Tensor& weights,
              bool needs_value, bool needs_depth, bool needs_sampling_locations, bool needs_weights,
              bool deterministic) {
  TorchContext context("depth_weighted_attention_backward", grad_output, deterministic);
  depth_weighted_attention_backward(
      context, context.view(grad_output),
      {context.view(value), context.view(depth), context.view(spatial_shapes), context.view(level_start_index),
       context.view(sampling_locations), context.view(weights)},
      {needs_value, needs_depth, needs_sampling_locations, needs_weights});
  return context.outputs<4>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("depth_weighted_attention", boxed<&forward>);
  library.impl("_depth_weighted_attention_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
