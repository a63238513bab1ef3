#include "driveops/camera/deform_conv2d/deform_conv2d.h"

#include "bindings/torch/cuda.h"
#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

bool allows_half_gemm(const TorchContext& context, const Tensor& input) {
  return context.cuda() == nullptr ||
         (input.defined() && supports_half_gemm(context.view(input).dtype, input.get_device_index()));
}

Tensor forward(const Tensor& input, const Tensor& offset, const Tensor& weight, const OptionalTensor& bias,
               const OptionalTensor& mask, const Integers& stride, const Integers& padding, const Integers& dilation) {
  TorchContext context("deform_conv2d", input);
  deform_conv2d(
      context, {context.view(input), context.view(offset), context.view(weight), context.view(bias), context.view(mask),
                Dims(stride), Dims(padding), Dims(dilation), allows_half_gemm(context, input)});
  return context.output();
}

auto backward(const Tensor& grad_output, const Tensor& input, const Tensor& offset, const Tensor& weight,
              const OptionalTensor& bias, const OptionalTensor& mask, const Integers& stride, const Integers& padding,
              const Integers& dilation, bool needs_input, bool needs_offset, bool needs_weight, bool needs_bias,
              bool needs_mask, bool channels_last, bool deterministic) {
  TorchContext context("deform_conv2d_backward", grad_output, deterministic);
  deform_conv2d_backward(
      context, context.view(grad_output),
      {context.view(input), context.view(offset), context.view(weight), context.view(bias), context.view(mask),
       Dims(stride), Dims(padding), Dims(dilation), allows_half_gemm(context, input)},
      {needs_input, needs_offset, needs_weight, needs_bias, needs_mask}, layout_for(channels_last));
  return context.outputs<5>();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("deform_conv2d", boxed<&forward>);
  library.impl("_deform_conv2d_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
