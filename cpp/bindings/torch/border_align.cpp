#include "driveops/camera/border_align/border_align.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

auto forward(const Tensor& input, const Tensor& boxes, int64_t pool_size) {
  TorchContext context("border_align", input);
  border_align(context, context.view(input), context.view(boxes), pool_size);
  return context.outputs<2>();
}

Tensor backward(const Tensor& grad_output, const Tensor& boxes, const Tensor& argmax, const Integers& input_size,
                int64_t pool_size, bool channels_last, bool deterministic) {
  TorchContext context("border_align_backward", grad_output, deterministic);
  border_align_backward(context, context.view(grad_output), context.view(boxes), context.view(argmax), Dims(input_size),
                        pool_size, layout_for(channels_last));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("border_align", boxed<&forward>);
  library.impl("_border_align_backward", boxed<&backward>);
}

}  // namespace driveops::torch_binding
