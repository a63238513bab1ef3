#include "driveops/sparse/sparse_max_pool/sparse_max_pool.h"

#include "driveops/sparse/sparse_max_pool/kernels.h"

namespace driveops {

PooledSites sparse_max_pool(Context& context, const TensorView& features, const TensorView& rules) {
  const Checker check("sparse_max_pool");
  check.floating("features", features, {"N", "C"});
  check_rules(check, rules, "K", "features", features.sizes[0]);
  const Dims sizes{rules.sizes[1], features.sizes[1]};
  check.addressable("rules", sizes);
  const PooledSites results{new_output(context, "features", features.dtype, sizes),
                            new_output(context, "winners", DType::kInt32, sizes)};
  if (results.features.numel() == 0) return results;
  const ContiguousRulebook table(context, "sparse_max_pool", rules, features.sizes[0]);
  DRIVEOPS_KERNEL(context, sparse_max_pool)(context, features, table.rules(), results);
  return results;
}

TensorView sparse_max_pool_backward(Context& context, const TensorView& grad_output, const TensorView& rules,
                                    const TensorView& argmax, int64_t num_inputs) {
  const Checker check("sparse_max_pool_backward");
  check.integer("num_inputs", num_inputs, 0, kMaxSites);
  check_rules(check, rules, "K", "num_inputs", num_inputs);
  check.floating("grad_output", grad_output, {{"M", rules.sizes[1]}, "C"});
  check.indices("argmax", argmax, {{"M", grad_output.sizes[0]}, {"C", grad_output.sizes[1]}});
  check.same_dtype("argmax", argmax, "that of the forward pass", DType::kInt32);
  if (!argmax.is_dense()) check.fail("argmax", "contiguous", "strides " + argmax.strides.to_string());
  const Dims sizes{num_inputs, grad_output.sizes[1]};
  check.addressable("num_inputs", sizes);
  const TensorView grad_features = new_output(context, grad_output.dtype, sizes);
  if (grad_features.numel() == 0) return grad_features;
  const ContiguousRulebook table(context, "sparse_max_pool_backward", rules, num_inputs);
  const InverseRulebook inverse(context, table.rules(), false);
  const auto kernel = DRIVEOPS_KERNEL(context, sparse_max_pool_backward);
  kernel(context, grad_output, inverse.rules(), argmax.as<int32_t>(), grad_features);
  return grad_features;
}

}  // namespace driveops
