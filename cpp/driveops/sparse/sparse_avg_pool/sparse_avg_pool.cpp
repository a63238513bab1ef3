#include "driveops/sparse/sparse_avg_pool/sparse_avg_pool.h"

#include "driveops/sparse/sparse_avg_pool/kernels.h"

namespace driveops {

TensorView sparse_avg_pool(Context& context, const TensorView& features, const TensorView& rules) {
  const Checker check("sparse_avg_pool");
  check.floating("features", features, {"N", "C"});
  check_rules(check, rules, "K", "features", features.sizes[0]);
  const Dims sizes{rules.sizes[1], features.sizes[1]};
  check.addressable("rules", sizes);
  const TensorView means = new_output(context, features.dtype, sizes);
  if (means.numel() == 0) return means;
  const ContiguousRulebook table(context, "sparse_avg_pool", rules, features.sizes[0]);
  DRIVEOPS_KERNEL(context, sparse_avg_pool)(context, features, table.rules(), means);
  return means;
}

TensorView sparse_avg_pool_backward(Context& context, const TensorView& grad_output, const TensorView& rules,
                                    int64_t num_inputs) {
  const Checker check("sparse_avg_pool_backward");
  check.integer("num_inputs", num_inputs, 0, kMaxSites);
  check_rules(check, rules, "K", "num_inputs", num_inputs);
  check.floating("grad_output", grad_output, {{"M", rules.sizes[1]}, "C"});
  const Dims sizes{num_inputs, grad_output.sizes[1]};
  check.addressable("num_inputs", sizes);
  const TensorView grad_features = new_output(context, grad_output.dtype, sizes);
  if (grad_features.numel() == 0) return grad_features;
  const ContiguousRulebook table(context, "sparse_avg_pool_backward", rules, num_inputs);
  const InverseRulebook inverse(context, table.rules(), false);
  const auto kernel = DRIVEOPS_KERNEL(context, sparse_avg_pool_backward);
  kernel(context, grad_output, table.rules(), inverse.rules(), grad_features);
  return grad_features;
}

}  // namespace driveops
