// What a CudaContext takes from the CUDA library, in place of a framework's allocator and GEMM.
#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"

namespace driveops {

// In the order of the context's stream. Null if the GPU has too little memory.
DRIVEOPS_CUDA_LAUNCHER void* allocate_cuda(const Context& context, int64_t bytes);
DRIVEOPS_CUDA_LAUNCHER void release_cuda(const Context& context, void* data) noexcept;

// As Context::multiply_matrices.
DRIVEOPS_CUDA_LAUNCHER void multiply_matrices_cuda(const Context& context, const TensorView& result,
                                                   const TensorView& left, const TensorView& right);

}  // namespace driveops
