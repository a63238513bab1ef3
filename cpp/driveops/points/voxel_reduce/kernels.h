#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/voxel_reduce/voxel_reduce.h"

namespace driveops {

struct ReductionProblem {
  TensorView indices;  // [B, N], where B may be 1
  int64_t num_rows;
  int64_t num_voxels;
  int64_t num_channels;
  Reduction mode;
};

// There is at least one voxel in the forward pass, and one element in the gradient. `record` is contiguous.
DRIVEOPS_DECLARE_CPU_KERNELS(void voxel_reduce_cpu(Context& context, const ReductionProblem& problem,
                                                   const TensorView& features, const ReducedVoxels& results);
                             void voxel_reduce_backward_cpu(Context& context, const ReductionProblem& problem,
                                                            const TensorView& grad_output, const int32_t* record,
                                                            const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void voxel_reduce_cuda(Context& context, const ReductionProblem& problem,
                                              const TensorView& features, const ReducedVoxels& results);
DRIVEOPS_CUDA_LAUNCHER void voxel_reduce_backward_cuda(Context& context, const ReductionProblem& problem,
                                                       const TensorView& grad_output, const int32_t* record,
                                                       const TensorView& grad_features);

}  // namespace driveops
