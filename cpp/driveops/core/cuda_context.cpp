#include "driveops/core/cuda_context.h"

#include <string>

#include "driveops/core/cuda_services.h"
#include "driveops/core/error.h"

namespace driveops {
namespace {

void* allocate(const Context& context, int64_t bytes) {
  if (bytes == 0) return nullptr;
  if (void* data = DRIVEOPS_CUDA_KERNEL(context, allocate_cuda)(context, bytes)) return data;
  throw OutOfMemory("CudaContext: out of memory on the GPU, asking for " + std::to_string(bytes) + " bytes");
}

void release(const Context& context, void* data) {
  if (data != nullptr) DRIVEOPS_CUDA_KERNEL(context, release_cuda)(context, data);
}

}  // namespace

CudaContext::CudaContext(const char* library_path, void* stream, bool deterministic) {
  static const CudaLibrary library(library_path);
  library.check_driver();
  call_ = {&library, stream, deterministic};
}

CudaContext::~CudaContext() { release_results(); }

void CudaContext::release_results() noexcept {
  for (void* result : results_) release(*this, result);
  results_.clear();
}

void CudaContext::run_concurrently(int count, FunctionRef<void(int)> work) {
  for (int worker = 0; worker < count; ++worker) work(worker);
}

Allocation CudaContext::allocate_scratch(int64_t bytes) { return {allocate(*this, bytes)}; }

void CudaContext::release_scratch(const Allocation& allocation) noexcept { release(*this, allocation.data); }

void* CudaContext::allocate_output(DType dtype, const Dims& sizes, const Dims& /*strides*/) {
  void*& result = results_.emplace_back();  // first, so that its failure loses no memory
  return result = allocate(*this, sizes.product() * dtype_bytes(dtype));
}

void CudaContext::multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) {
  DRIVEOPS_CUDA_KERNEL(*this, multiply_matrices_cuda)(*this, result, left, right);
}

}  // namespace driveops
