#pragma once

#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// All floating point. G, the groups of the weight, and K, those that share offsets, follow from the sizes.
struct DeformConvInputs {
  TensorView input;                // [N, C, H, W]
  TensorView offset;               // [N, K * kh * kw * 2, Ho, Wo]  y and then x of each tap, in pixels
  TensorView weight;               // [O, C / G, kh, kw]
  std::optional<TensorView> bias;  // [O]
  std::optional<TensorView> mask;  // [N, K * kh * kw, Ho, Wo]  a factor for each tap
  Dims stride{1, 1};               // each of the three has y first
  Dims padding{0, 0};
  Dims dilation{1, 1};
  // Whether the Context's GEMM takes operands of the input's half type. If the weight has that type too, CUDA kernels
  // then round each tap's sample to it, which changes the result and the weight's gradient. Sums stay in float32.
  // On the CPU it allows the same for bfloat16, where the processor multiplies that faster.
  bool half_products = false;
};

// A convolution whose taps are zero-padded bilinear samples, each moved by its offset: [N, O, Ho, Wo], contiguous,
// with the type of input. A tap at NaN adds nothing. Only a tile of the im2col matrix exists at a time.
TensorView deform_conv2d(Context& context, const DeformConvInputs& inputs);

struct DeformConvNeeds {
  bool input;
  bool offset;
  bool weight;
  bool bias;
  bool mask;
};

// Each with the sizes and type of its input, or empty if that is absent or it is not needed.
struct DeformConvGradients {
  TensorView input;
  TensorView offset;
  TensorView weight;
  TensorView bias;
  TensorView mask;
};

// The input's gradient has `layout`, and the others are contiguous.
DeformConvGradients deform_conv2d_backward(Context& context, const TensorView& grad_output,
                                           const DeformConvInputs& inputs, DeformConvNeeds needs, Layout layout);

}  // namespace driveops
