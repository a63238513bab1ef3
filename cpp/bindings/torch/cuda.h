// CUDA for a binding that is linked neither with it nor with torch's CUDA library.
#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/core/dtype.h"

namespace driveops::torch_binding {

// The emulated one, or else the one beside this library, loaded on first use. Throws if there is none.
const CudaLibrary& cuda_library();

// Null, unless a test has named a build of the CUDA kernels that runs on the host. That then takes all tensors.
const CudaLibrary* emulated_cuda_library();

void* current_cuda_stream(int32_t device_index);

// Whether torch has a GEMM of this half type with a float32 result, on this GPU and with its present settings.
bool supports_half_gemm(DType dtype, int32_t device_index);

}  // namespace driveops::torch_binding
