#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& features, const Tensor& spatial_shapes, const Tensor& level_start_index,
               const Tensor& sampling_locations, const Tensor& weights) {
  TorchContext context("deformable_aggregation");
  deformable_aggregation(context, {view_of(features), view_of(spatial_shapes), view_of(level_start_index),
                                   view_of(sampling_locations), view_of(weights)});
  return context.output();
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor& grad_output, const Tensor& features,
                                            const Tensor& spatial_shapes, const Tensor& level_start_index,
                                            const Tensor& sampling_locations, const Tensor& weights,
                                            bool needs_features, bool needs_sampling_locations, bool needs_weights) {
  TorchContext context("deformable_aggregation_backward");
  deformable_aggregation_backward(context, view_of(grad_output),
                                  {view_of(features), view_of(spatial_shapes), view_of(level_start_index),
                                   view_of(sampling_locations), view_of(weights)},
                                  {needs_features, needs_sampling_locations, needs_weights});
  return {context.output(0), context.output(1), context.output(2)};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(driveops, CPU, library) {
  library.impl("deformable_aggregation", TORCH_BOX(&forward));
  library.impl("_deformable_aggregation_backward", TORCH_BOX(&backward));
}

}  // namespace driveops::torch_binding
