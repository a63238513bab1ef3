#pragma once

#include <cstdint>

#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/sparse_avg_pool/sparse_avg_pool.h"

namespace driveops {

// The part of an output's gradient that goes to each row that it reads.
template <class Real>
DRIVEOPS_INLINE Real share_of(const Rulebook& rules, int64_t output) {
  int32_t count = 0;
  for (int64_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset)
    count += rules.at_offset(kernel_offset)[output] >= 0 ? 1 : 0;
  return 1 / static_cast<Real>(maximum(count, 1));
}

// The results have elements.
DRIVEOPS_DECLARE_CPU_KERNELS(void sparse_avg_pool_cpu(Context& context, const TensorView& features,
                                                      const Rulebook& rules, const TensorView& means);
                             void sparse_avg_pool_backward_cpu(Context& context, const TensorView& grad_output,
                                                               const Rulebook& rules, const Rulebook& inverse,
                                                               const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void sparse_avg_pool_cuda(Context& context, const TensorView& features, const Rulebook& rules,
                                                 const TensorView& means);
DRIVEOPS_CUDA_LAUNCHER void sparse_avg_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const Rulebook& rules, const Rulebook& inverse,
                                                          const TensorView& grad_features);

}  // namespace driveops
