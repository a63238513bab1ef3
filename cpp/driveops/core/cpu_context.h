#pragma once

#include <memory>

#include "driveops/core/context.h"

namespace driveops {

// How many processors this process may run on.
int available_processors();

// Threads and memory for a program that has no framework. One thread at a time may call operators with it.
class CpuContext final : public Context {
 public:
  // The calling thread is one of them. The others sleep between calls. Throws std::invalid_argument for less than 1.
  explicit CpuContext(int num_threads = available_processors());
  CpuContext(const CpuContext&) = delete;
  CpuContext& operator=(const CpuContext&) = delete;
  ~CpuContext() override;

  // Results stay valid until this call, or the end of the context. Call it after each frame.
  void release_results() noexcept;

  [[nodiscard]] int num_threads() const override;
  void run_concurrently(int count, FunctionRef<void(int)> work) override;
  Allocation allocate_scratch(int64_t bytes) override;
  void release_scratch(const Allocation& allocation) noexcept override;
  void* allocate_output(DType dtype, const Dims& sizes, const Dims& strides) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace driveops
