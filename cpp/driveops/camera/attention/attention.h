#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

enum class Attention : uint8_t {
  // Locations are floating point: x and y as fractions of the map. A sample is bilinear, at
  // (x * width - 0.5, y * height - 0.5), with zeros around the map. NaN lies outside.
  kDeformable,
  // Locations are int32 or int64: x and y of a pixel, or of the nearest one if that is off the map.
  kGeometricKernel,
};

// The operator's name, or that of its backward pass.
constexpr const char* name_of(Attention kind, bool backward = false) {
  if (kind == Attention::kDeformable) return backward ? "deformable_attention_backward" : "deformable_attention";
  return backward ? "geometric_kernel_attention_backward" : "geometric_kernel_attention";
}

// B samples, Q queries, M heads of D channels, L levels, P points.
struct AttentionInputs {
  Attention kind = Attention::kDeformable;
  TensorView value;               // [B, S, M, D]  floating point: all maps, each row-major
  TensorView spatial_shapes;      // [L, 2]  int32 or int64: height and width of each map
  TensorView level_start_index;   // [L]  int32 or int64: the first row of each map on axis S
  TensorView sampling_locations;  // [B, Q, M, L, P, 2]
  TensorView weights;             // [B, Q, M, L, P]  floating point
};

// The weighted sum of each head's samples, over levels and points: [B, Q, M * D], with the type of value.
//
// A map outside value is an error; on CUDA the result is NaN, and so are the gradients of that map's samples.
TensorView attention(Context& context, const AttentionInputs& inputs);

struct AttentionNeeds {
  bool value;
  bool sampling_locations;  // which pixels have none
  bool weights;
};

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct AttentionGradients {
  TensorView value;
  TensorView sampling_locations;
  TensorView weights;
};

AttentionGradients attention_backward(Context& context, const TensorView& grad_output, const AttentionInputs& inputs,
                                      AttentionNeeds needs);

}  // namespace driveops
