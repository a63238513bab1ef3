// Gathers rows of features by the indices that sampling and searches give. Two forms:
//
//   batched  features [B, N, C], and indices [B, ...] within each cloud
//   stacked  features [N, C], and indices [...] of its rows
//
// Indices are int32 or int64, and -1 stands for a row of zeros. Any other outside the cloud is an error on the CPU. On
// CUDA it gives NaN, and adds to no gradient.
#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// `indices` has one or two axes after B. The result has its sizes, and then C.
TensorView group_points(Context& context, const TensorView& features, const TensorView& indices);

// `feature_sizes` are those of the features.
TensorView group_points_backward(Context& context, const TensorView& grad_output, const TensorView& indices,
                                 const Dims& feature_sizes);

struct InterpolationInputs {
  TensorView features;
  TensorView indices;  // [B, M, K] or [M, K]
  TensorView weights;  // likewise, floating point. That of an index of -1 is not used
};

// [B, M, C] or [M, C]: the weighted sum of K rows.
TensorView interpolate_points(Context& context, const InterpolationInputs& inputs);

struct InterpolationGradients {
  TensorView features;
  TensorView weights;
};

InterpolationGradients interpolate_points_backward(Context& context, const TensorView& grad_output,
                                                   const InterpolationInputs& inputs, bool needs_features,
                                                   bool needs_weights);

}  // namespace driveops
