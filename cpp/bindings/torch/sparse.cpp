#include "bindings/torch/torch_context.h"
#include "driveops/sparse/rules/rules.h"
#include "driveops/sparse/sparse_avg_pool/sparse_avg_pool.h"
#include "driveops/sparse/sparse_conv/sparse_conv.h"
#include "driveops/sparse/sparse_max_pool/sparse_max_pool.h"
#include "driveops/sparse/stale_rules/stale_rules.h"

namespace driveops::torch_binding {
namespace {

Tensor run_submanifold_rules(const Tensor& coords, const Integers& spatial_shape, int64_t batch_size,
                             const Integers& kernel_size, const Integers& dilation, bool padded) {
  TorchContext context("submanifold_rules", coords);
  submanifold_rules(context, {context.view(coords), Dims(spatial_shape), batch_size, padded}, Dims(kernel_size),
                    Dims(dilation));
  return context.output();
}

auto run_strided_rules(const Tensor& coords, const Integers& spatial_shape, int64_t batch_size,
                       const Integers& kernel_size, const Integers& stride, const Integers& padding,
                       const Integers& dilation, bool padded, int64_t capacity) {
  TorchContext context("strided_rules", coords);
  strided_rules(context, {context.view(coords), Dims(spatial_shape), batch_size, padded},
                {Dims(kernel_size), Dims(stride), Dims(padding), Dims(dilation)}, capacity);
  return context.outputs<2>();
}

auto run_transposed_rules(const Tensor& coords, const Integers& spatial_shape, int64_t batch_size,
                          const Integers& kernel_size, const Integers& stride, const Integers& padding,
                          const Integers& dilation, const Integers& output_padding, bool padded, int64_t capacity) {
  TorchContext context("transposed_rules", coords);
  transposed_rules(context, {context.view(coords), Dims(spatial_shape), batch_size, padded},
                   {Dims(kernel_size), Dims(stride), Dims(padding), Dims(dilation)}, Dims(output_padding), capacity);
  return context.outputs<2>();
}

Tensor run_inverse_rules(const Tensor& rules, int64_t num_inputs) {
  TorchContext context("inverse_rules", rules);
  inverse_rules(context, context.view(rules), num_inputs);
  return context.output();
}

Tensor run_group_rules(const Tensor& rules) {
  TorchContext context("group_rules", rules);
  group_rules(context, context.view(rules));
  return context.output();
}

void run_spoil_unless_equal(const Tensor& indices, const Tensor& coords, const std::vector<Tensor>& targets) {
  const TorchContext context("spoil_unless_equal", indices);
  std::vector<TensorView> views;
  views.reserve(targets.size());
  for (const Tensor& target : targets) views.push_back(context.view(target));
  spoil_unless_equal(context, context.view(indices), context.view(coords), views);
}

Tensor run_sparse_conv(const Tensor& features, const Tensor& rules, const Tensor& weight, const OptionalTensor& bias,
                       bool /*mirrored*/, const OptionalTensor& grouped_rules, bool tf32, int64_t weight_layout,
                       const OptionalTensor& scale, const OptionalTensor& residual, bool relu) {
  TorchContext context("sparse_conv", features);
  sparse_conv(context, {context.view(features), context.view(rules), context.view(weight), context.view(bias),
                        context.view(grouped_rules), tf32, static_cast<WeightLayout>(weight_layout),
                        context.view(scale), context.view(residual), relu});
  return context.output();
}

auto run_sparse_conv_backward(const Tensor& grad_output, const Tensor& features, const Tensor& rules,
                              const Tensor& weight, const OptionalTensor& bias, bool mirrored, bool needs_features,
                              bool needs_weight, bool needs_bias, const OptionalTensor& grouped_rules, bool tf32,
                              int64_t weight_layout) {
  TorchContext context("sparse_conv_backward", grad_output);
  sparse_conv_backward(context, context.view(grad_output),
                       {context.view(features), context.view(rules), context.view(weight), context.view(bias),
                        context.view(grouped_rules), tf32, static_cast<WeightLayout>(weight_layout)},
                       mirrored, {needs_features, needs_weight, needs_bias});
  return context.outputs<3>();
}

auto run_sparse_max_pool(const Tensor& features, const Tensor& rules) {
  TorchContext context("sparse_max_pool", features);
  sparse_max_pool(context, context.view(features), context.view(rules));
  return context.outputs<2>();
}

Tensor run_sparse_max_pool_backward(const Tensor& grad_output, const Tensor& rules, const Tensor& argmax,
                                    int64_t num_inputs) {
  TorchContext context("sparse_max_pool_backward", grad_output);
  sparse_max_pool_backward(context, context.view(grad_output), context.view(rules), context.view(argmax), num_inputs);
  return context.output();
}

Tensor run_sparse_avg_pool(const Tensor& features, const Tensor& rules) {
  TorchContext context("sparse_avg_pool", features);
  sparse_avg_pool(context, context.view(features), context.view(rules));
  return context.output();
}

Tensor run_sparse_avg_pool_backward(const Tensor& grad_output, const Tensor& rules, int64_t num_inputs) {
  TorchContext context("sparse_avg_pool_backward", grad_output);
  sparse_avg_pool_backward(context, context.view(grad_output), context.view(rules), num_inputs);
  return context.output();
}

}  // namespace

DRIVEOPS_REGISTER_KERNELS(library) {
  library.impl("submanifold_rules", boxed<&run_submanifold_rules>);
  library.impl("strided_rules", boxed<&run_strided_rules>);
  library.impl("transposed_rules", boxed<&run_transposed_rules>);
  library.impl("inverse_rules", boxed<&run_inverse_rules>);
  library.impl("_group_rules", boxed<&run_group_rules>);
  library.impl("_spoil_unless_equal", boxed<&run_spoil_unless_equal>);
  library.impl("sparse_conv", boxed<&run_sparse_conv>);
  library.impl("_sparse_conv_backward", boxed<&run_sparse_conv_backward>);
  library.impl("sparse_max_pool", boxed<&run_sparse_max_pool>);
  library.impl("_sparse_max_pool_backward", boxed<&run_sparse_max_pool_backward>);
  library.impl("sparse_avg_pool", boxed<&run_sparse_avg_pool>);
  library.impl("_sparse_avg_pool_backward", boxed<&run_sparse_avg_pool_backward>);
}

}  // namespace driveops::torch_binding
