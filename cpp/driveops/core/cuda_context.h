#pragma once

#include <vector>

#include "driveops/core/context.h"

namespace driveops {

// The path of the CUDA library, which defines this. The name is for the linker's message if that library is missing.
extern "C" __attribute__((visibility("default"))) const char* link_the_cmake_target_driveops_cuda();

// Runs operators on the caller's stream, with tensors in a GPU's memory. That GPU must be the thread's current one. One
// thread at a time may call operators with it. They return once their work is queued.
//
// Scratch and results come from cudaMallocAsync, and are released in the stream's order. An operator throws OutOfMemory
// if there is too little. For no allocation at all, make this the device of a Planner and a BufferContext.
class CudaContext : public Context {
 public:
  // `stream` is a cudaStream_t that outlives this, or null for the legacy default stream. With `deterministic`, sums
  // repeat bit for bit. Throws std::runtime_error unless a driver that is new enough finds a GPU.
  explicit CudaContext(void* stream = nullptr, bool deterministic = false)
      : CudaContext(link_the_cmake_target_driveops_cuda(), stream, deterministic) {}
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext() override;

  // Results stay valid for the work that the stream gets before this call, or the end of the context. Call it after
  // each frame.
  void release_results() noexcept;

  [[nodiscard]] const CudaCall* cuda() const override { return &call_; }
  [[nodiscard]] int num_threads() const override { return 1; }
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;

  // For deform_conv2d: a plain tiled kernel, without tensor cores. Override it to call cuBLAS.
  void multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) override;

 private:
  CudaContext(const char* library_path, void* stream, bool deterministic);

  CudaCall call_;
  std::vector<void*> results_;
};

}  // namespace driveops
