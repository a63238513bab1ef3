// The parallel for of CPU kernels. A task owns what it writes, so kernels need no atomics, and their results
// do not depend on which worker runs which task.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/function_ref.h"
#include "driveops/core/inline.h"
#include "driveops/core/memory.h"

namespace driveops {

class Workers {
 public:
  // As many workers as a job of about this many scalar operations keeps busy, and at least one.
  Workers(Context& context, double operations);

  [[nodiscard]] DRIVEOPS_HOST_INLINE Context& context() const { return *context_; }
  [[nodiscard]] DRIVEOPS_HOST_INLINE int count() const { return count_; }

  // Without the workers that would find no task, so that they get no scratch memory either.
  [[nodiscard]] Workers limited_to(int64_t num_tasks) const;

  // Cuts `total` items into enough parts to even out the load, when the job is already divided `ways` ways
  // along other axes. The cut depends on the number of workers: no sum's order may follow from it.
  [[nodiscard]] Partition split(int64_t total, int64_t ways = 1, int64_t multiple = 1) const;

  // Calls `body(task, worker)` for each task below `num_tasks`, and rethrows an exception of any of them. It
  // calls nothing while the context is planning.
  void run(int64_t num_tasks, FunctionRef<void(int64_t task, int worker)> body) const;

  // Calls `body(range, worker)` on ranges that together cover `total` items.
  void run_ranges(int64_t total, FunctionRef<void(Range range, int worker)> body) const;

  // Prefaults the huge pages of a dense tensor, whose contents it leaves unspecified. For results that every task
  // writes all over: workers that fault on one huge page together would each clear a copy of it.
  void map_pages(const TensorView& tensor) const;

 private:
  Context* context_;
  int count_ = 1;
};

// Between the memory of two workers. A core prefetches within a page, and would take lines that its neighbour writes.
inline constexpr int64_t kWorkerGapBytes = 4096;

// An uninitialised array of `count` elements for each worker, on pages of its own.
template <class T>
class PerWorker {
 public:
  DRIVEOPS_HOST_INLINE PerWorker(const Workers& workers, int64_t count)
      : bytes_each_(round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLineBytes) +
                    (workers.count() > 1 && count > 0 ? kWorkerGapBytes : 0)),
        buffer_(workers.context(), workers.count(), bytes_each_) {}
  PerWorker(const PerWorker&) = delete;
  PerWorker& operator=(const PerWorker&) = delete;
  DRIVEOPS_HOST_INLINE ~PerWorker() = default;

  DRIVEOPS_HOST_INLINE T* operator[](int worker) const {
    return reinterpret_cast<T*>(static_cast<char*>(buffer_.data()) + (worker * bytes_each_));
  }

 private:
  int64_t bytes_each_;
  Buffer buffer_;
};

}  // namespace driveops
