#include <stdexcept>

#include "bindings/onnxruntime/node.h"
#include "driveops/core/memory.h"
#include "driveops/driveops.h"

namespace driveops::ort_binding {
namespace {

void run_submanifold_rules(Context& context, const Tensor& coords, const Dims& spatial_shape, int64_t batch_size,
                           const Dims& kernel_size, const Dims& dilation, OptionalFlag padded) {
  submanifold_rules(context, {coords, spatial_shape, batch_size, padded.value_or(false)}, kernel_size, dilation);
}

void run_strided_rules(Context& context, const Tensor& coords, const Dims& spatial_shape, int64_t batch_size,
                       const Dims& kernel_size, const Dims& stride, const Dims& padding, const Dims& dilation,
                       OptionalFlag padded, OptionalInteger capacity) {
  strided_rules(context, {coords, spatial_shape, batch_size, padded.value_or(false)},
                {kernel_size, stride, padding, dilation}, capacity.value_or(kUnlimited));
}

void run_transposed_rules(Context& context, const Tensor& coords, const Dims& spatial_shape, int64_t batch_size,
                          const Dims& kernel_size, const Dims& stride, const Dims& padding, const Dims& dilation,
                          const Dims& output_padding, OptionalFlag padded, OptionalInteger capacity) {
  transposed_rules(context, {coords, spatial_shape, batch_size, padded.value_or(false)},
                   {kernel_size, stride, padding, dilation}, output_padding, capacity.value_or(kUnlimited));
}

void run_sparse_conv(Context& context, const Tensor& features, const Tensor& rules, const Tensor& weight,
                     const OptionalTensor& bias, bool /*mirrored*/, const OptionalTensor& grouped_rules,
                     OptionalFlag tf32, OptionalInteger weight_layout, const OptionalTensor& scale,
                     const OptionalTensor& residual, OptionalFlag relu) {
  const int64_t layout = weight_layout.value_or(0);
  Checker("sparse_conv").integer("weight_layout", layout, 0, static_cast<int64_t>(WeightLayout::kKCO));
  sparse_conv(context, {features, rules, weight, bias, grouped_rules, tf32.value_or(false),
                        static_cast<WeightLayout>(layout), scale, residual, relu.value_or(false)});
}

// The sparse layers' checks of values, which a standard ONNX operator cannot make.
void run_require(Context& context, const Tensor& condition, std::string_view message) {
  if (condition.dtype != DType::kBool || condition.numel() != 1) {
    Checker("_require")
        .fail("condition", "one bool", std::string(dtype_name(condition.dtype)) + " " + condition.sizes.to_string());
  }
  if (!*condition.as<bool>()) throw std::invalid_argument(std::string(message));
  *new_output(context, DType::kBool, condition.sizes).as<bool>() = true;
}

}  // namespace

std::vector<Node> sparse_nodes() {
  const std::vector<Output> new_sites{{"coords", DType::kInt32}, {"rules", DType::kInt32}};
  return {
      node("_group_rules", DType::kInt32, group_rules),
      node("_require", DType::kBool, run_require),
      node("inverse_rules", DType::kInt32, inverse_rules),
      node("sparse_avg_pool", kUnstated, sparse_avg_pool),
      node("sparse_conv", kUnstated, run_sparse_conv),
      node("sparse_max_pool", {{"features", kUnstated}, {"winners", DType::kInt32}}, sparse_max_pool),
      node("strided_rules", new_sites, run_strided_rules),
      node("submanifold_rules", DType::kInt32, run_submanifold_rules),
      node("transposed_rules", new_sites, run_transposed_rules),
  };
}

}  // namespace driveops::ort_binding
