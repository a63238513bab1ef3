// How a CudaContext finds this library, and its stream-ordered memory.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda_context.h"
#include "driveops/core/cuda_services.h"

namespace driveops {

const char* link_the_cmake_target_driveops_cuda() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&gpu::check), &own);  // a hidden function, whose address is in no other file
  return own.dli_fname;
}

void* allocate_cuda(const Context& context, int64_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMallocAsync(&data, bytes, gpu::stream_of(context));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // or CUB would report it, in a later call
    return nullptr;
  }
  gpu::check(status);
  return data;
}

// It fails once a kernel's error has made the GPU unusable, which the next call reports.
void release_cuda(const Context& context, void* data) noexcept {
  if (cudaFreeAsync(data, gpu::stream_of(context)) != cudaSuccess) cudaGetLastError();
}

}  // namespace driveops
