#pragma once

#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct SparseConvInputs {
  TensorView features;             // [N, C], floating point, like weight and bias
  TensorView rules;                // [K, M]: see sparse/rules/rules.h
  TensorView weight;               // [O, K, C]
  std::optional<TensorView> bias;  // [O]
};

// [M, O], with the dtype of `features`: row m is the bias, plus weight[:, k] features[rules[k, m]] for each tap k that
// names a row.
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

// For the gradient of `features`, no tap may name a row twice. `mirrored` vouches that the inverse rules are these with
// the taps in reverse order.
SparseConvGradients sparse_conv_backward(Context& context, const TensorView& grad_output,
                                         const SparseConvInputs& inputs, bool mirrored, SparseConvNeeds needs);

}  // namespace driveops
