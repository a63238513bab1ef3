#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The last two are contiguous, and have any number of the kernel's axes in place of K.
enum class WeightLayout : uint8_t { kFlat /* [O, K, C] */, kOKC, kKCO };

struct SparseConvInputs {
  TensorView features;             // [N, C], floating point, like weight and bias
  TensorView rules;                // [K, M], the rulebook: see sparse/rules/rules.h
  TensorView weight;               // [O, K, C], or as `weight_layout` says
  std::optional<TensorView> bias;  // [O]
  // Only CUDA looks at these two: what `group_rules` gave for `rules`, and whether float32 may be multiplied as TF32.
  std::optional<TensorView> grouped_rules = std::nullopt;
  bool tf32 = false;
  WeightLayout weight_layout = WeightLayout::kFlat;
  // The epilogue, for inference. A batch norm is a scale and a bias.
  std::optional<TensorView> scale = std::nullopt;     // [O], floating point
  std::optional<TensorView> residual = std::nullopt;  // [M, O], with the dtype of `features`
  bool relu = false;
};

// [M, O], with the dtype of `features`: relu(sums * scale + bias + residual), rounded once. Row m of the sums has
// weight[:, k] features[rules[k, m]] for each kernel offset k whose entry is not negative. NaN passes the ReLU.
TensorView sparse_conv(Context& context, const SparseConvInputs& inputs);

struct SparseConvNeeds {
  bool features;
  bool weight;
  bool bias;
};

struct SparseConvGradients {
  TensorView features;
  TensorView weight;
  TensorView bias;
};

// For the gradient of `features`, no input row may appear twice at one kernel offset. `mirrored` promises that the
// inverse rulebook is this one with the kernel offsets in reverse order. An epilogue is refused.
SparseConvGradients sparse_conv_backward(Context& context, const TensorView& grad_output,
                                         const SparseConvInputs& inputs, bool mirrored, SparseConvNeeds needs);

}  // namespace driveops
