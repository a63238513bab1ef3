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
  ~ThreadPool();

  [[nodiscard]] int num_threads() const { return static_cast<int>(threads_.size()) + 1; }

  // As Context::run_concurrently. Calls are taken one by one, so none waits for a thread that is slow to wake.
  void run(int count, FunctionRef<void(int)> work);

 private:
  ThreadPool() = default;

  void serve();
  void take_calls(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  const FunctionRef<void(int)>* work_ = nullptr;
  int num_untaken_ = 0;
  int num_unfinished_ = 0;
  bool is_ending_ = false;
  std::vector<std::thread> threads_;  // Apple's library has no jthread before Xcode 26
};

}  // namespace driveops
