// Streams and memory, for a CudaContext and for the programs that use one. The files of kernels do not include this.
#pragma once

#include <cuda_runtime.h>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
#pragma GCC visibility push(default)
inline constexpr unsigned cudaStreamNonBlocking = 1;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);

// The host faults if it touches this memory, as it would a GPU's. It is full of NaN, or -1.
cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* data, cudaStream_t stream);
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
