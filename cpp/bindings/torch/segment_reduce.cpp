#include "driveops/points/segment_reduce/segment_reduce.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

auto run_segment_reduce(const Tensor& features, const Tensor& offsets, int64_t mode, bool needs_argmax) {
  TorchContext context("segment_reduce", features);
  segment_reduce(context, context.view(features), context.view(offsets), static_cast<SegmentMode>(mode), needs_argmax);
  return context.outputs<2>();
}

Tensor run_segment_reduce_backward(const Tensor& grad_output, const Tensor& offsets, const Tensor& argmax,
                                   const Integers& features_size, int64_t mode) {
  TorchContext context("segment_reduce_backward", grad_output);
  segment_reduce_backward(context, context.view(grad_output), Dims(features_size), context.view(offsets),
                          context.view(argmax), static_cast<SegmentMode>(mode));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("segment_reduce", boxed<&run_segment_reduce>);
  library.impl("_segment_reduce_backward", boxed<&run_segment_reduce_backward>);
}

}  // namespace driveops::torch_binding
