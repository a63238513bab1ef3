// Sums over a block in a fixed order. Every thread makes the call.
#pragma once

#include "driveops/core/cuda/block.cuh"

namespace driveops::gpu {

// Replaces the first `count` values by their sums over the block, in a fixed order. Only thread 0 gets them.
template <int kThreads, class Real, int kCount>
__device__ __forceinline__ void block_reduce_sums(Real (&values)[kCount], int count) {
  constexpr int kWarps = kThreads / kWarpSize;
  auto& partial = shared<Real[kWarps][kCount]>();
  __syncthreads();  // which ends all reading of the last sums
#pragma unroll
  for (int index = 0; index < kCount; ++index) {
    if (index >= count) continue;
    const Real sum = warp_reduce_sum(values[index], kWarpSize);
    if (lane_index() == 0) partial[thread_index() / kWarpSize][index] = sum;
  }
  __syncthreads();
#pragma unroll
  for (int index = 0; index < kCount; ++index) {
    if (thread_index() != 0 || index >= count) continue;
    values[index] = 0;
    for (int warp = 0; warp < kWarps; ++warp) values[index] += partial[warp][index];
  }
}

}  // namespace driveops::gpu
