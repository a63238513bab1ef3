#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// B samples, K cameras, L levels, A anchors, P points per anchor, C channels in G equal groups.
struct AggregationInputs {
  TensorView features;            // [B, S, C]  floating point: all maps, each row-major
  TensorView spatial_shapes;      // [K, L, 2]  int32 or int64: height and width of each map
  TensorView level_start_index;   // [K, L]  int32 or int64: the first row of each map on axis S
  TensorView sampling_locations;  // [B, A, P, K, 2]  floating point: x and y as fractions of the image
  TensorView weights;             // [B, A, P, K, L, G]  floating point
};

// The weighted sum of zero-padded bilinear samples at (x * width - 0.5, y * height - 0.5), over points,
// cameras and levels: [B, A, C], with the type of features.
//
// A location counts only if 0 < x < 1 and 0 < y < 1; NaN does not. A map outside features is an error;
// on CUDA it gives NaN for the anchors that sample it, and in the gradients of those samples.
TensorView deformable_aggregation(Context& context, const AggregationInputs& inputs);

struct AggregationNeeds {
  bool features;
  bool sampling_locations;
  bool weights;
};

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct AggregationGradients {
  TensorView features;
  TensorView sampling_locations;
  TensorView weights;
};

AggregationGradients deformable_aggregation_backward(Context& context, const TensorView& grad_output,
                                                     const AggregationInputs& inputs, AggregationNeeds needs);

}  // namespace driveops
