#pragma once

#include <cstdint>

#include "driveops/sparse/rulebook.h"
#include "driveops/sparse/sparse_max_pool/sparse_max_pool.h"

namespace driveops {

// The results have elements, and `argmax` is contiguous.
DRIVEOPS_DECLARE_CPU_KERNELS(void sparse_max_pool_cpu(Context& context, const TensorView& features,
                                                      const Rulebook& rules, const PooledSites& results);
                             void sparse_max_pool_backward_cpu(Context& context, const TensorView& grad_output,
                                                               const Rulebook& inverse, const int32_t* argmax,
                                                               const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_cuda(Context& context, const TensorView& features, const Rulebook& rules,
                                                 const PooledSites& results);
DRIVEOPS_CUDA_LAUNCHER void sparse_max_pool_backward_cuda(Context& context, const TensorView& grad_output,
                                                          const Rulebook& inverse, const int32_t* argmax,
                                                          const TensorView& grad_features);

}  // namespace driveops
