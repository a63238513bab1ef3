// Sizes before a run: call operators with a Planner, and they only say what memory they would take.
#pragma once

#include <cstdint>
#include <vector>

#include "driveops/core/context.h"
#include "driveops/core/scratch_stack.h"

namespace driveops {

// A contiguous tensor without memory, as an input for a Planner.
TensorView placeholder(DType dtype, const Dims& sizes);

// A forward operator checks its arguments as usual, reads no tensor, launches nothing, and returns placeholders, which
// the next operator can take. Where a size follows the data it is an upper bound.
//
// A plan holds for any contents, and for the same calls with fewer rows: points, sites, boxes, queries and the like. It
// does not hold for other dtypes, strides or settings.
class Planner final : public Context {
 public:
  // For runs with the threads or the GPU of `device`, which must outlive this.
  explicit Planner(const Context& device);

  // Of all calls so far, in order.
  [[nodiscard]] const std::vector<Result>& results() const { return results_; }

  // What a BufferContext needs for those calls: the most scratch of any, and all of their results together.
  [[nodiscard]] int64_t scratch_bytes() const { return scratch_.peak_bytes(); }
  [[nodiscard]] int64_t result_bytes() const { return result_bytes_; }

  [[nodiscard]] const CudaCall* cuda() const override { return device_.cuda(); }
  [[nodiscard]] int num_threads() const override { return device_.num_threads(); }
  [[nodiscard]] int64_t min_operations_per_thread() const override { return device_.min_operations_per_thread(); }
  void run_concurrently(int /*count*/, FunctionRef<void(int)> /*work*/) override {}
  Allocation allocate_scratch(int64_t bytes) override { return scratch_.allocate(bytes); }
  void release_scratch(const Allocation& allocation) noexcept override { scratch_.release(allocation); }
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;
  void* allocate_result(const Result& result) override;
  void multiply_matrices(const TensorView& /*result*/, const TensorView& /*left*/,
                         const TensorView& /*right*/) override {}

 private:
  const Context& device_;
  ScratchStack scratch_;
  std::vector<Result> results_;
  int64_t result_bytes_ = 0;
};

}  // namespace driveops
