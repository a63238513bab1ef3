// The threads of a CpuContext.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "driveops/core/function_ref.h"

namespace driveops {

class ThreadPool {
 public:
  // With the caller of `run` as one of them.
  explicit ThreadPool(int num_threads);

  [[nodiscard]] int num_threads() const { return static_cast<int>(threads_.size()) + 1; }

  // As Context::run_concurrently. Calls are taken one by one, so none waits for a thread that is slow to wake.
  void run(int count, FunctionRef<void(int)> work);

 private:
  void take_calls(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable_any offered_;
  std::condition_variable finished_;
  const FunctionRef<void(int)>* work_ = nullptr;
  int num_untaken_ = 0;
  int num_unfinished_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace driveops
