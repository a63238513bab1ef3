#include "driveops/camera/roi_align_rotated/roi_align_rotated.h"

#include "bindings/torch/torch_context.h"

namespace driveops::torch_binding {
namespace {

Tensor forward(const Tensor& input, const Tensor& rois, const Integers& output_size, double spatial_scale,
               int64_t sampling_ratio, bool aligned, bool clockwise) {
  TorchContext context("roi_align_rotated");
  roi_align_rotated(context, view_of(input), view_of(rois), Dims(output_size),
                    {spatial_scale, sampling_ratio, aligned, clockwise});
  return context.output();
}

Tensor backward(const Tensor& grad_output, const Tensor& rois, const Integers& input_size, double spatial_scale,
                int64_t sampling_ratio, bool aligned, bool clockwise, bool channels_last) {
  TorchContext context("roi_align_rotated_backward");
  roi_align_rotated_backward(context, view_of(grad_output), view_of(rois), Dims(input_size),
                             {spatial_scale, sampling_ratio, aligned, clockwise},
                             channels_last ? Layout::kChannelsLast : Layout::kContiguous);
  return context.output();
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(driveops, CPU, library) {
  library.impl("roi_align_rotated", TORCH_BOX(&forward));
  library.impl("_roi_align_rotated_backward", TORCH_BOX(&backward));
}

}  // namespace driveops::torch_binding
