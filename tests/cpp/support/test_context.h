#pragma once

#include <functional>
#include <vector>

#include "driveops/core/context.h"
#include "support/poisoned_memory.h"
#include "support/tensor.h"

namespace driveops::testing {

// Divides even the smallest job, and hands out poisoned memory.
class TestContext final : public Context {
 public:
  explicit TestContext(int num_threads = 1) : num_threads_(num_threads) {}

  [[nodiscard]] int num_threads() const override { return num_threads_; }
  [[nodiscard]] int64_t min_operations_per_thread() const override { return 1; }
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;

 private:
  int num_threads_;
  std::vector<Memory> outputs_;
};

// The dense results of `call`, which must have the same bits for 1, 2, 3 and 64 threads.
std::vector<Array> results_for_any_threads(const std::function<std::vector<TensorView>(Context&)>& call);
Array result_for_any_threads(const std::function<TensorView(Context&)>& call);

}  // namespace driveops::testing
