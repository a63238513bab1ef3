#include "driveops/sparse/sparse_conv/sparse_conv.h"

#include "driveops/sparse/sparse_conv/kernels.h"

namespace driveops {
namespace {

// A weight or its gradient as [O, K, C].
TensorView flat_weight(const TensorView& weight, WeightLayout layout) {
  if (layout == WeightLayout::kFlat) return weight;
  const int rank = weight.sizes.rank();
  const bool is_okc = layout == WeightLayout::kOKC;
  int64_t kernel_volume = 1;
  for (int axis = 0; axis < rank - 2; ++axis) kernel_volume *= weight.sizes[axis + (is_okc ? 1 : 0)];
  if (is_okc) return view_of(weight.data, weight.dtype, {weight.sizes[0], kernel_volume, weight.sizes[rank - 1]});
  return view_of(weight.data, weight.dtype, {kernel_volume, weight.sizes[rank - 2], weight.sizes[rank - 1]})
      .permuted({2, 0, 1});
}

// Returns the weight as [O, K, C].
TensorView check_inputs(const Checker& check, const SparseConvInputs& inputs) {
  check.floating("features", inputs.features, {"N", "C"});
  const int rank = inputs.weight.sizes.rank();
  if (inputs.weight_layout != WeightLayout::kFlat && (rank < 3 || rank > Dims::kMaxRank || !inputs.weight.is_dense()))
    check.fail("weight", "contiguous, with the kernel's axes and two of channels", inputs.weight.sizes.to_string());
  const TensorView weight = flat_weight(inputs.weight, inputs.weight_layout);
  check.floating("weight", weight, {"O", "K", {"C", inputs.features.sizes[1]}});
  check_rules(check, inputs.rules, {"K", weight.sizes[1]}, "features", inputs.features.sizes[0]);
  if (inputs.bias) check.floating("bias", *inputs.bias, {{"O", weight.sizes[0]}});
  if (inputs.scale) check.floating("scale", *inputs.scale, {{"O", weight.sizes[0]}});
  if (inputs.residual) {
    check.floating("residual", *inputs.residual, {{"M", inputs.rules.sizes[1]}, {"O", weight.sizes[0]}});
    check.same_dtype("residual", *inputs.residual, "features", inputs.features.dtype);
  }
  check.addressable("weight", {inputs.rules.sizes[1], weight.sizes[0]});
  if (const auto& grouped = inputs.grouped_rules) {
    const Dims sizes{inputs.rules.sizes[0] + 1, inputs.rules.sizes[1]};
    if (grouped->dtype != DType::kInt32 || grouped->sizes != sizes || !grouped->is_dense())
      check.fail("grouped_rules", "those of group_rules", grouped->sizes.to_string());
  }
  return weight;
}

TensorView no_bias(const SparseConvInputs& inputs) { return {nullptr, inputs.features.dtype, {0}, {1}}; }

Convolution forward_pass(const SparseConvInputs& inputs, const TensorView& weight, const Rulebook& rules) {
  Convolution forward{inputs.features, weight, inputs.bias.value_or(no_bias(inputs)), rules, {}, inputs.tf32};
  if (inputs.grouped_rules) forward.grouped = rules.grouped_in(inputs.grouped_rules->as<int32_t>());
  if (inputs.scale) forward.epilogue.scale = *inputs.scale;
  if (inputs.residual) forward.epilogue.residual = *inputs.residual;
  forward.epilogue.relu = inputs.relu;
  return forward;
}

}  // namespace

TensorView sparse_conv(Context& context, const SparseConvInputs& inputs) {
  const TensorView weight = check_inputs(Checker("sparse_conv"), inputs);
  const TensorView output = new_output(context, inputs.features.dtype, {inputs.rules.sizes[1], weight.sizes[0]});
  if (output.numel() == 0) return output;
  const ContiguousRulebook table(context, "sparse_conv", inputs.rules, inputs.features.sizes[0]);
  DRIVEOPS_KERNEL(context, sparse_conv)(context, forward_pass(inputs, weight, table.rules()), output);
  return output;
}

SparseConvGradients sparse_conv_backward(Context& context, const TensorView& grad_output,
                                         const SparseConvInputs& inputs, bool mirrored, SparseConvNeeds needs) {
  const Checker check("sparse_conv_backward");
  const TensorView weight = check_inputs(check, inputs);
  if (inputs.scale || inputs.residual || inputs.relu)
    check.fail("inputs", "without scale, residual and relu, which are for inference", "an epilogue");
  check.floating("grad_output", grad_output, {{"M", inputs.rules.sizes[1]}, {"O", weight.sizes[0]}});
  check.same_dtype("grad_output", grad_output, "features", inputs.features.dtype);

  const ContiguousRulebook table(context, "sparse_conv_backward", inputs.rules, inputs.features.sizes[0]);
  const Convolution forward = forward_pass(inputs, weight, table.rules());
  const SparseConvGradients gradients{new_gradient(context, forward.features, needs.features),
                                      new_gradient(context, inputs.weight, needs.weight),
                                      new_gradient(context, forward.bias, needs.bias)};
  if (gradients.weight.numel() > 0)
    DRIVEOPS_KERNEL(context, sparse_weight_gradient)(context, forward, grad_output,
                                                     flat_weight(gradients.weight, inputs.weight_layout));
  if (gradients.bias.numel() > 0) DRIVEOPS_KERNEL(context, sparse_bias_gradient)(context, grad_output, gradients.bias);
  if (gradients.features.numel() > 0) {
    const InverseRulebook inverse(context, table.rules(), mirrored);
    Convolution transposed{grad_output, weight.permuted({2, 1, 0}), no_bias(inputs), inverse.rules(), {}, inputs.tf32};
    if (mirrored && forward.grouped) transposed.grouped = forward.grouped->mirrored();
    DRIVEOPS_KERNEL(context, sparse_conv)(context, transposed, gradients.features);
  }
  return gradients;
}

}  // namespace driveops
