// Runs operators in the caller's memory, with no allocation. A Planner says how much they need.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "driveops/core/context.h"
#include "driveops/core/scratch_stack.h"

namespace driveops {

struct ResultBuffer {
  std::string_view name;  // as Result::name
  std::span<std::byte> memory;
};

// All memory is that of `device`, which lends its threads or its stream, and starts on a 64-byte boundary. An operator
// throws std::invalid_argument if a buffer is too small, or if a result has none.
class BufferContext final : public Context {
 public:
  // For any number of calls, whose results lie one after another in `results`.
  BufferContext(Context& device, std::span<std::byte> scratch, std::span<std::byte> results);

  // For one call, with a buffer for each result. The names must outlive this.
  BufferContext(Context& device, std::span<std::byte> scratch, std::initializer_list<ResultBuffer> results);

  // Lets later calls overwrite the results. Call it after each frame.
  void release_results() noexcept;

  [[nodiscard]] const CudaCall* cuda() const override { return device_.cuda(); }
  [[nodiscard]] int num_threads() const override { return device_.num_threads(); }
  [[nodiscard]] int64_t min_operations_per_thread() const override { return device_.min_operations_per_thread(); }
  void run_concurrently(int count, FunctionRef<void(int)> work) override { device_.run_concurrently(count, work); }
  Allocation allocate_scratch(int64_t bytes) override { return scratch_.allocate(bytes); }
  void release_scratch(const Allocation& allocation) noexcept override { scratch_.release(allocation); }
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;
  void* allocate_result(const Result& result) override;
  void multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) override {
    device_.multiply_matrices(result, left, right);
  }

 private:
  struct Named {
    ResultBuffer buffer;
    bool is_taken = false;
  };

  Context& device_;
  ScratchStack scratch_;
  std::span<std::byte> results_;
  int64_t taken_bytes_ = 0;
  std::array<Named, 8> named_{};
  size_t num_named_ = 0;
};

}  // namespace driveops
