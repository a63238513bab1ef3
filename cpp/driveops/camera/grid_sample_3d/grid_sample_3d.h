#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The numbers are torch's, and stand in exported graphs.
enum class Interpolation : int64_t { kBilinear = 0, kNearest = 1 };         // NOLINT(performance-enum-size)
enum class Padding : int64_t { kZeros = 0, kBorder = 1, kReflection = 2 };  // NOLINT(performance-enum-size)

struct GridSampleOptions {
  Interpolation mode = Interpolation::kBilinear;
  Padding padding_mode = Padding::kZeros;
  bool align_corners = false;  // whether -1 and 1 are the outer voxels' centres, or their outer faces
};

// Samples volumes at the points of a grid.
//
//   input   [N, C, D, H, W]     floating point
//   grid    [N, Do, Ho, Wo, 3]  floating point: x, y, z along W, H, D, with the volume from -1 to 1
//   result  [N, C, Do, Ho, Wo]  contiguous, with the type of input
//
// Nearest rounds ties to the even index. A point with a NaN coordinate gives 0, as does an infinite one
// unless the padding is the border.
TensorView grid_sample_3d(Context& context, const TensorView& input, const TensorView& grid,
                          const GridSampleOptions& options);

struct GridSampleNeeds {
  bool input;
  bool grid;
  Layout input_layout = Layout::kContiguous;  // of the gradient
};

// Each with the sizes and type of its input, or empty if it is not needed.
struct GridSampleGradients {
  TensorView input;
  TensorView grid;
};

GridSampleGradients grid_sample_3d_backward(Context& context, const TensorView& grad_output, const TensorView& input,
                                            const TensorView& grid, const GridSampleOptions& options,
                                            const GridSampleNeeds& needs);

}  // namespace driveops
