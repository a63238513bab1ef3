#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// B samples, Q queries, M heads of D channels, Z depth bins, L levels, P points.
struct DepthAttentionInputs {
  TensorView value;               // [B, S, M, D]  floating point: all maps, each row-major
  TensorView depth;               // [B, S, M, Z], or [B, S, 1, Z] for all heads; floating point
  TensorView spatial_shapes;      // [L, 2]  int32 or int64: height and width of each map
  TensorView level_start_index;   // [L]  int32 or int64: the first row of each map on axis S
  TensorView sampling_locations;  // [B, Q, M, L, P, 3]  floating point: x, y and z as fractions of the volume
  TensorView weights;             // [B, Q, M, L, P]  floating point
};

// The weighted sum of each head's samples, over levels and points: [B, Q, M * D], with the type of value.
//
// A sample is trilinear in the volume `depth[pixel, z] * value[pixel]`, with zeros around it, at
// (x * width - 0.5, y * height - 0.5, z * Z - 0.5). NaN lies outside.
//
// A map outside value is an error; on CUDA the result is NaN, and so are the gradients of that map's samples.
TensorView depth_weighted_attention(Context& context, const DepthAttentionInputs& inputs);

struct DepthAttentionNeeds {
  bool value;
  bool depth;
  bool sampling_locations;
  bool weights;
};

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct DepthAttentionGradients {
  TensorView value;
  TensorView depth;
  TensorView sampling_locations;
  TensorView weights;
};

DepthAttentionGradients depth_weighted_attention_backward(Context& context, const TensorView& grad_output,
                                                          const DepthAttentionInputs& inputs,
                                                          DepthAttentionNeeds needs);

}  // namespace driveops
