#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/reduction.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct RoiAlignOptions {
  double spatial_scale = 1;    // pixels of the map per unit of the RoIs
  int64_t sampling_ratio = 0;  // samples per side of a bin; 0 or less for one per pixel, rounded up
  bool aligned = true;         // shifts by half a pixel; otherwise raises each side to at least one pixel
  bool clockwise = false;      // whether the width axis points to (cos, sin) of the angle, or to (cos, -sin)
};

// Crops rotated rectangles. Each bin is the mean of its edge-clamped bilinear samples, of which those more than
// a pixel past the outermost centres count as 0.
//
//   input        [B, C, H, W]  floating point
//   rois         [R, 6]  floating point: image, centre x, centre y, width, height, angle in radians
//   output_size  (h, w)
//   result       [R, C, h, w]  contiguous, with the type of input
//
// A RoI that is not finite or names no image of the batch is an error; on CUDA its crop is NaN, and it adds
// nothing to the gradient. Samples far off the map cost nothing.
TensorView roi_align_rotated(Context& context, const TensorView& input, const TensorView& rois, const Dims& output_size,
                             const RoiAlignOptions& options);

// The gradient for an input of `input_size` (B, C, H, W), in the given layout. RoIs have none.
TensorView roi_align_rotated_backward(Context& context, const TensorView& grad_output, const TensorView& rois,
                                      const Dims& input_size, const RoiAlignOptions& options, Layout layout);

struct RoiCrops {
  TensorView crops;
  TensorView winners;  // int32, with the same sizes: the argmax in each bin, for the backward pass. Empty for a mean
};

// The same for upright RoIs, [R, 5]: image, x1, y1, x2, y2. A side that is raised to one pixel keeps its first corner.
// A bin is the mean of its samples, or their maximum by the rules of border_align.
RoiCrops roi_align(Context& context, const TensorView& input, const TensorView& rois, const Dims& output_size,
                   const RoiAlignOptions& options, Reduction mode);

TensorView roi_align_backward(Context& context, const RoiCrops& grad_output, const TensorView& rois,
                              const Dims& input_size, const RoiAlignOptions& options, Reduction mode, Layout layout);

}  // namespace driveops
