#include "driveops/core/workers.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

namespace driveops {
namespace {

constexpr int64_t kTasksPerWorker = 8;

// In a small test the first thread would finish every task before the second starts, and TSan would see no race.
#ifdef __SANITIZE_THREAD__
constexpr bool kWorkStealing = false;
#else
constexpr bool kWorkStealing = true;
#endif

// A worker starts on a run of neighbouring tasks, which share cache lines and pages, and then steals from the others.
struct alignas(kCacheLineBytes) Queue {
  std::atomic<int64_t> next;
  int64_t end = 0;
  std::exception_ptr failure;
};

}  // namespace

Workers::Workers(Context& context, double operations) : context_(&context) {
  const double affordable = operations / static_cast<double>(context.min_operations_per_thread());
  if (affordable >= 2) count_ = static_cast<int>(std::min<double>(affordable, context.num_threads()));
}

Workers Workers::limited_to(int64_t num_tasks) const {
  Workers fewer = *this;
  fewer.count_ = static_cast<int>(std::clamp<int64_t>(num_tasks, 1, count_));
  return fewer;
}

Partition Workers::split(int64_t total, int64_t ways, int64_t multiple) const {
  const int64_t parts = count_ == 1 ? 1 : ceil_div(count_ * kTasksPerWorker, std::max<int64_t>(ways, 1));
  return {total, round_up(std::max<int64_t>(ceil_div(total, parts), 1), multiple)};
}

void Workers::run(int64_t num_tasks, FunctionRef<void(int64_t, int)> body) const {
  const int active = limited_to(num_tasks).count_;
  if (active == 1) {
    for (int64_t task = 0; task < num_tasks; ++task) body(task, 0);
    return;
  }
  std::vector<Queue> queues(active);
  for (int worker = 0; worker < active; ++worker) {
    queues[worker].next = num_tasks * worker / active;
    queues[worker].end = num_tasks * (worker + 1) / active;
  }
  context_->run_concurrently(active, [&](int worker) {
    try {
      for (int visited = 0; visited < (kWorkStealing ? active : 1); ++visited) {
        Queue& queue = queues[(worker + visited) % active];
        for (int64_t task = queue.next++; task < queue.end; task = queue.next++) body(task, worker);
      }
    } catch (...) {
      // A framework's thread pool would lose the exception's type and message.
      queues[worker].failure = std::current_exception();
    }
  });
  for (const Queue& queue : queues) {
    if (queue.failure) std::rethrow_exception(queue.failure);
  }
}

void Workers::run_ranges(int64_t total, FunctionRef<void(Range, int)> body) const {
  const Partition parts = split(total);
  run(parts.count(), [&](int64_t part, int worker) { body(parts[part], worker); });
}

void Workers::map_pages(const TensorView& tensor) const {
  constexpr int64_t kPageBytes = 4096;
  const Partition pages{tensor.numel() * dtype_bytes(tensor.dtype), kHugePageBytes};
  if (count_ == 1 || pages.count() <= 2) return;
  run(pages.count(), [&](int64_t page, int) {
    for (int64_t byte = pages[page].begin; byte < pages[page].end; byte += kPageBytes) tensor.as<char>()[byte] = 0;
  });
}

}  // namespace driveops
