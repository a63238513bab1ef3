#include "driveops/camera/attention/attention.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

template <Attention kKind>
Tensor forward(const Tensor& value, const Tensor& spatial_shapes, const Tensor& level_start_index,
               const Tensor& sampling_locations, const Tensor& weights) {
  TorchContext context(name_of(kKind), value);
  attention(context, {kKind, context.view(value), context.view(spatial_shapes), context.view(level_start_index),
                      context.view(sampling_locations), context.view(weights)});
  return context.output();
}

template <Attention kKind>
auto backward(const Tensor& grad_output, const Tensor& value, const Tensor& spatial_shapes,
              const Tensor& level_start_index, const Tensor& sampling_locations, const Tensor& weights,
              bool needs_value, bool needs_sampling_locations, bool needs_weights, bool deterministic) {
  TorchContext context(name_of(kKind, true), grad_output, deterministic);
  attention_backward(context, context.view(grad_output),
                     {kKind, context.view(value), context.view(spatial_shapes), context.view(level_start_index),
                      context.view(sampling_locations), context.view(weights)},
                     {needs_value, needs_sampling_locations, needs_weights});
  return context.outputs<3>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("deformable_attention", boxed<&forward<Attention::kDeformable>>);
  library.impl("_deformable_attention_backward", boxed<&backward<Attention::kDeformable>>);
  library.impl("geometric_kernel_attention", boxed<&forward<Attention::kGeometricKernel>>);
  library.impl("_geometric_kernel_attention_backward", boxed<&backward<Attention::kGeometricKernel>>);
}

}  // namespace driveops::torch_binding
