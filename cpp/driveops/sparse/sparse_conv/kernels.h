#pragma once

#include <optional>

#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/sparse_conv/sparse_conv.h"

namespace driveops {

// What follows the sums and is optional. A tensor that is absent has no elements.
struct Epilogue {
  TensorView scale{nullptr, DType::kFloat32, {0}, {1}};           // [O]
  TensorView residual{nullptr, DType::kFloat32, {0, 0}, {0, 1}};  // [M, O]
  bool relu = false;
};

// The gradient of the features is one of these too, with the inverse rulebook and the weight transposed.
struct Convolution {
  TensorView features;  // [N, C]
  TensorView weight;    // [O, K, C]
  TensorView bias;      // [O], or [0]
  Rulebook rules;
  std::optional<Rulebook> grouped;  // the same after the mask sort, which only CUDA reads
  bool tf32;
  Epilogue epilogue{};
};

// Each result has elements, and is contiguous. The weight's gradient may also be so with its axes in another order.
DRIVEOPS_DECLARE_CPU_KERNELS(
    void sparse_conv_cpu(Context& context, const Convolution& convolution, const TensorView& output);
    void sparse_weight_gradient_cpu(Context& context, const Convolution& convolution, const TensorView& grad_output,
                                    const TensorView& grad_weight);
    void sparse_bias_gradient_cpu(Context& context, const TensorView& grad_output, const TensorView& grad_bias);)

DRIVEOPS_CUDA_LAUNCHER void sparse_conv_cuda(Context& context, const Convolution& convolution,
                                             const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void sparse_weight_gradient_cuda(Context& context, const Convolution& convolution,
                                                        const TensorView& grad_output, const TensorView& grad_weight);
DRIVEOPS_CUDA_LAUNCHER void sparse_bias_gradient_cuda(Context& context, const TensorView& grad_output,
                                                      const TensorView& grad_bias);

}  // namespace driveops
