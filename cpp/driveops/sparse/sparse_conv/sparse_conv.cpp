#include "driveops/sparse/sparse_conv/sparse_conv.h"

#include "driveops/sparse/sparse_conv/kernels.h"

namespace driveops {
namespace {

void check_inputs(const Checker& check, const SparseConvInputs& inputs) {
  check.floating("features", inputs.features, {"N", "C"});
  check.floating("weight", inputs.weight, {"O", "K", {"C", inputs.features.sizes[1]}});
  check_rules(check, inputs.rules, {"K", inputs.weight.sizes[1]}, "features", inputs.features.sizes[0]);
  if (inputs.bias) check.floating("bias", *inputs.bias, {{"O", inputs.weight.sizes[0]}});
  check.addressable("weight", {inputs.rules.sizes[1], inputs.weight.sizes[0]});
}

TensorView no_bias(const SparseConvInputs& inputs) { return {nullptr, inputs.features.dtype, {0}, {1}}; }

}  // namespace

TensorView sparse_conv(Context& context, const SparseConvInputs& inputs) {
  check_inputs(Checker("sparse_conv"), inputs);
  const TensorView output = new_output(context, inputs.features.dtype, {inputs.rules.sizes[1], inputs.weight.sizes[0]});
  if (output.numel() == 0) return output;
  const RuleTable table(context, "sparse_conv", inputs.rules, inputs.features.sizes[0]);
  const Convolution convolution{inputs.features, inputs.weight, inputs.bias.value_or(no_bias(inputs)), table.rules()};
  DRIVEOPS_KERNEL(context, sparse_conv)(context, convolution, output);
  return output;
}

SparseConvGradients sparse_conv_backward(Context& context, const TensorView& grad_output,
                                         const SparseConvInputs& inputs, bool mirrored, SparseConvNeeds needs) {
  const Checker check("sparse_conv_backward");
  check_inputs(check, inputs);
  check.floating("grad_output", grad_output, {{"M", inputs.rules.sizes[1]}, {"O", inputs.weight.sizes[0]}});
  check.same_dtype("grad_output", grad_output, "features", inputs.features.dtype);

  const RuleTable table(context, "sparse_conv_backward", inputs.rules, inputs.features.sizes[0]);
  const Convolution forward{inputs.features, inputs.weight, inputs.bias.value_or(no_bias(inputs)), table.rules()};
  const SparseConvGradients gradients{new_gradient(context, forward.features, needs.features),
                                      new_gradient(context, forward.weight, needs.weight),
                                      new_gradient(context, forward.bias, needs.bias)};
  if (gradients.weight.numel() > 0)
    DRIVEOPS_KERNEL(context, sparse_weight_gradient)(context, forward, grad_output, gradients.weight);
  if (gradients.bias.numel() > 0) DRIVEOPS_KERNEL(context, sparse_bias_gradient)(context, grad_output, gradients.bias);
  if (gradients.features.numel() > 0) {
    const InverseTable inverse(context, table.rules(), mirrored);
    const Convolution transposed{grad_output, inputs.weight.permuted({2, 1, 0}), no_bias(inputs), inverse.rules()};
    DRIVEOPS_KERNEL(context, sparse_conv)(context, transposed, gradients.features);
  }
  return gradients;
}

}  // namespace driveops
