// Kernel launches: on the context's stream, checked, and asynchronous. There are none while it is planning.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"

namespace driveops::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockSize = 256;

// The second launch bound (minimum blocks per SM) of a kernel with many loads in flight: 64 registers a thread, or 128
// for float64. Without it nvcc saves registers, by waiting for each load before the next.
template <class T>
inline constexpr int kResidentBlocks = sizeof(T) == 8 ? 2 : 4;

struct Grid {
  int64_t num_blocks;
  int block_size = kBlockSize;
  int64_t shared_bytes = 0;  // for dynamic_shared
};

inline Grid thread_per_item(int64_t num_items) { return {ceil_div(num_items, kBlockSize)}; }
inline Grid warp_per_item(int64_t num_items) { return thread_per_item(num_items * kWarpSize); }

// A thread's or a warp's item in such a grid. The last block goes past the last item.
__device__ __forceinline__ int64_t thread_item() { return (int64_t{blockIdx.x} * kBlockSize) + threadIdx.x; }
__device__ __forceinline__ int64_t warp_item() { return thread_item() / kWarpSize; }

// Throws std::runtime_error for anything but success, with what to do if the installation is the cause.
void check(cudaError_t status);

// A count of blocks, or of what one block covers. Throws std::invalid_argument from 2^31 on.
uint32_t checked_count(int64_t count);

// Of the current GPU. How a job is cut may follow from it, so a sum repeats only on one kind of GPU.
int64_t num_multiprocessors();

// The current GPU's rate in float32 over that in float64: 2 for an A100 or H100, and 32 or 64 for consumer GPUs.
int64_t float64_slowdown();

cudaStream_t stream_of(const Context& context);

cudaLaunchConfig_t launch_config(const Context& context, const Grid& grid);

template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), const Grid& grid, const Arguments&... arguments) {
  if (grid.num_blocks == 0 || context.is_planning()) return;
  const cudaLaunchConfig_t config = launch_config(context, grid);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

void memset_async(const Context& context, void* data, int64_t count, uint8_t value);

// Reads a value that earlier work leaves on the GPU. The only call that synchronizes, for a result whose size follows
// the data. While the context is planning it gives `planned`, which is a size's upper bound.
int64_t copy_to_host(const Context& context, const int64_t* source, int64_t planned = 0);

}  // namespace driveops::gpu
