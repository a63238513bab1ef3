#pragma once

#include "driveops/camera/maps.h"
#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// B samples, V views, L levels, Q queries of P points.
struct MultiViewInputs {
  Maps feature_maps;              // L of [B, V, H, W, C]  floating point, of one type, each with its own H and W
  TensorView sampling_locations;  // [B, Q, P, 3]  floating point: x, y and the view, each from 0 to 1
  TensorView weights;             // [B, Q, P, L]  floating point
};

// The weighted sum over levels of zero-padded bilinear samples at (x * (W - 1), y * (H - 1)), in the view
// round(z * (V - 1)), halves away from zero: [B, Q, P, C], with the maps' type.
//
// A point with a NaN coordinate, or in no view, gives 0.
TensorView multi_view_sample(Context& context, const MultiViewInputs& inputs);

struct MultiViewNeeds {
  bool sampling_locations;
  bool weights;
  int64_t feature_maps;  // a bit for each
};

// Contiguous, each with the sizes and type of its input, or empty if it is not needed. All Maps::kMostCount maps have
// one, and they come last among the results. That of the view is 0.
MultiViewInputs multi_view_sample_backward(Context& context, const TensorView& grad_output,
                                           const MultiViewInputs& inputs, MultiViewNeeds needs);

}  // namespace driveops
