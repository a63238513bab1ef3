#include "driveops/core/thread_pool.h"

namespace driveops {

// It delegates, so that the destructor joins the first threads if a later one does not start.
ThreadPool::ThreadPool(int num_threads) : ThreadPool() {
  for (int thread = 1; thread < num_threads; ++thread) threads_.emplace_back([this] { serve(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  offered_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int count, FunctionRef<void(int)> work) {
  std::unique_lock lock(mutex_);
  work_ = &work;
  num_untaken_ = num_unfinished_ = count;
  for (int other = 1; other < count; ++other) offered_.notify_one();
  take_calls(lock);
  finished_.wait(lock, [&] { return num_unfinished_ == 0; });
  work_ = nullptr;
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  while (!is_ending_) {
    offered_.wait(lock, [&] { return num_untaken_ > 0 || is_ending_; });
    take_calls(lock);
  }
}

void ThreadPool::take_calls(std::unique_lock<std::mutex>& lock) {
  while (num_untaken_ > 0) {
    const int index = --num_untaken_;
    lock.unlock();
    (*work_)(index);
    lock.lock();
    if (--num_unfinished_ == 0) finished_.notify_one();
  }
}

}  // namespace driveops
