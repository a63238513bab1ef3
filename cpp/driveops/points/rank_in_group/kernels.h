#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/points/rank_in_group/rank_in_group.h"

namespace driveops {

// `groups` is not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void rank_in_group_cpu(Context& context, const TensorView& groups, int64_t* ranks);)

DRIVEOPS_CUDA_LAUNCHER void rank_in_group_cuda(Context& context, const TensorView& groups, int64_t* ranks);

}  // namespace driveops
