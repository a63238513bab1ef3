#pragma once

#include <cstdint>
#include <stdexcept>

#include "driveops/core/function_ref.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Uninitialised memory on a 64-byte boundary, and whatever its owner needs in order to release it.
struct Allocation {
  void* data = nullptr;
  void* handle = nullptr;
};

inline constexpr const char* kOnlyResult = "output";

// One of an operator's results, which is dense.
struct Result {
  const char* name;  // its member in the struct that the operator returns, or kOnlyResult
  DType dtype;
  Dims sizes;
  Dims strides;

  [[nodiscard]] int64_t bytes() const { return sizes.product() * dtype_bytes(dtype); }
};

class CudaLibrary;

// What a call needs whose tensors are on a GPU. That GPU is the thread's current one.
struct CudaCall {
  const CudaLibrary* library = nullptr;
  void* stream = nullptr;      // a cudaStream_t. Memory is released in its order, not when the host gets there
  bool deterministic = false;  // whether sums must be bitwise reproducible, which rules out floating-point atomics
};

// What an operator borrows from the framework that calls it. Only the calling thread uses it.
class Context {
 public:
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  virtual ~Context() = default;

  // Whether operators only ask for their memory, as for a Planner. No tensor or scratch may then be touched.
  [[nodiscard]] DRIVEOPS_HOST_INLINE bool is_planning() const { return is_planning_; }

  // Null if the tensors, scratch memory and results are the host's.
  [[nodiscard]] virtual const CudaCall* cuda() const { return nullptr; }

  // Whether a check may look at a tensor's contents. On a GPU that would wait, and a plan has none.
  [[nodiscard]] DRIVEOPS_HOST_INLINE bool host_can_read() const { return cuda() == nullptr && !is_planning_; }

  [[nodiscard]] virtual int num_threads() const = 0;

  // The grain size: the minimum work, in scalar operations, that repays waking one more thread.
  [[nodiscard]] virtual int64_t min_operations_per_thread() const { return int64_t{1} << 17; }

  // Calls `work(0)` to `work(count - 1)`, concurrently where it can, and waits. `work` does not throw.
  virtual void run_concurrently(int count, FunctionRef<void(int)> work) = 0;

  virtual Allocation allocate_scratch(int64_t bytes) = 0;
  virtual void release_scratch(const Allocation& allocation) noexcept = 0;

  // Uninitialised memory for the operator's next result. The context owns it.
  virtual void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) = 0;

  // What operators call. Override it to tell results apart by name, and not by their order.
  virtual void* allocate_result(const Result& result) {
    return allocate_output(result.dtype, result.sizes, result.strides);
  }

  // Batched GEMM: result[i] = left[i] right[i] for matrices in float32 or float64, none of them empty. `result` is
  // contiguous. Where an operator is told so, as by DeformConvInputs::half_products, both operands may instead be of
  // one half type, with float32 accumulation and result. Only CUDA kernels ask for it: those of the CPU fuse their
  // GEMMs, with core/cpu/gemm.h.
  virtual void multiply_matrices(const TensorView& /*result*/, const TensorView& /*left*/,
                                 const TensorView& /*right*/) {
    throw std::runtime_error("driveops: this Context cannot multiply matrices");
  }

 protected:
  explicit Context(bool is_planning) : is_planning_(is_planning) {}

 private:
  bool is_planning_ = false;
};

}  // namespace driveops
