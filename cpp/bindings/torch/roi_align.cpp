#include "driveops/camera/roi_align/roi_align.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor rotated_forward(const Tensor& input, const Tensor& rois, const Integers& output_size, double spatial_scale,
                       int64_t sampling_ratio, bool aligned, bool clockwise) {
  TorchContext context("roi_align_rotated", input);
  roi_align_rotated(context, context.view(input), context.view(rois), Dims(output_size),
                    {spatial_scale, sampling_ratio, aligned, clockwise});
  return context.output();
}

Tensor rotated_backward(const Tensor& grad_output, const Tensor& rois, const Integers& input_size, double spatial_scale,
                        int64_t sampling_ratio, bool aligned, bool clockwise, bool channels_last, bool deterministic) {
  TorchContext context("roi_align_rotated_backward", grad_output, deterministic);
  roi_align_rotated_backward(context, context.view(grad_output), context.view(rois), Dims(input_size),
                             {spatial_scale, sampling_ratio, aligned, clockwise}, layout_for(channels_last));
  return context.output();
}

auto forward(const Tensor& input, const Tensor& rois, const Integers& output_size, double spatial_scale,
             int64_t sampling_ratio, bool aligned, int64_t mode) {
  TorchContext context("roi_align", input);
  roi_align(context, context.view(input), context.view(rois), Dims(output_size),
            {spatial_scale, sampling_ratio, aligned}, static_cast<Reduction>(mode));
  return context.outputs<2>();
}

Tensor backward(const Tensor& grad_output, const Tensor& rois, const Tensor& argmax, const Integers& input_size,
                double spatial_scale, int64_t sampling_ratio, bool aligned, int64_t mode, bool channels_last,
                bool deterministic) {
  TorchContext context("roi_align_backward", grad_output, deterministic);
  roi_align_backward(context, {context.view(grad_output), context.view(argmax)}, context.view(rois), Dims(input_size),
                     {spatial_scale, sampling_ratio, aligned}, static_cast<Reduction>(mode), layout_for(channels_last));
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("roi_align", boxed<&forward>);
  library.impl("_roi_align_backward", boxed<&backward>);
  library.impl("roi_align_rotated", boxed<&rotated_forward>);
  library.impl("_roi_align_rotated_backward", boxed<&rotated_backward>);
}

}  // namespace driveops::torch_binding
