#include "driveops/core/workers.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <exception>
#include <mutex>

#include "driveops/core/platform.h"
#include "driveops/core/task_log.h"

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
};

// They are on the stack, since a run must not allocate. More workers share them.
constexpr int kMaxQueues = 64;

std::atomic<TaskLog*> task_log;

// Each task gets the worker that would start with it, and so that worker's scratch memory.
void run_logged(TaskLog& log, int workers, int64_t num_tasks, FunctionRef<void(int64_t, int)> body) {
  task_log = nullptr;  // a loop within a task is part of that task
  int64_t start = platform::thread_nanoseconds();
  for (int64_t task = 0; task < num_tasks; ++task, ++log.size) {
    body(task, static_cast<int>(task * workers / num_tasks));
    const int64_t end = platform::thread_nanoseconds();
    if (log.size < log.capacity) log.records[log.size] = {task, workers, start, end};
    start = end;
  }
  task_log = &log;
}

}  // namespace

void log_tasks(TaskLog* log) { task_log = log; }

Workers::Workers(Context& context, double operations) : context_(&context) {
  const double affordable = operations / static_cast<double>(context.min_operations_per_thread());
  if (affordable < 2 || std::isnan(affordable)) return;
  const TaskLog* log = task_log;
  const int64_t num_threads = log != nullptr ? log->num_threads : context.num_threads();
  count_ = static_cast<int>(std::min(affordable, static_cast<double>(num_threads)));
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
  if (context_->is_planning()) return;
  const int active = limited_to(num_tasks).count_;
  if (TaskLog* log = task_log; log != nullptr) {
    run_logged(*log, active, num_tasks, body);
    return;
  }
  if (active == 1) {
    for (int64_t task = 0; task < num_tasks; ++task) body(task, 0);
    return;
  }
  const int num_queues = std::min(active, kMaxQueues);
  std::array<Queue, kMaxQueues> queues;
  for (int queue = 0; queue < num_queues; ++queue) {
    queues[queue].next = num_tasks * queue / num_queues;
    queues[queue].end = num_tasks * (queue + 1) / num_queues;
  }
  // A framework's thread pool would lose an exception's type and message. That of the lowest worker is kept.
  std::mutex mutex;
  std::exception_ptr failure;
  int failed_worker = active;
  context_->run_concurrently(active, [&](int worker) {
    try {
      for (int visited = 0; visited < (kWorkStealing ? num_queues : 1); ++visited) {
        Queue& queue = queues[(worker + visited) % num_queues];
        if (queue.next >= queue.end) continue;  // all workers pass by, and a read leaves the cache line shared
        for (int64_t task = queue.next++; task < queue.end; task = queue.next++) body(task, worker);
      }
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (worker < failed_worker) failure = std::current_exception();
      failed_worker = std::min(worker, failed_worker);
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void Workers::run_ranges(int64_t total, FunctionRef<void(Range, int)> body) const {
  const Partition parts = split(total);
  run(parts.count(), [&](int64_t part, int worker) { body(parts[part], worker); });
}

void Workers::map_pages(const TensorView& tensor) const {
  const Partition pages{tensor.numel() * dtype_bytes(tensor.dtype), kHugePageBytes};
  if (count_ == 1 || pages.count() <= 2) return;
  // One byte maps a huge page, and costs next to nothing if it is mapped already. Small pages can wait for their tasks.
  run(pages.count(), [&](int64_t page, int) {
    if (page == 0) tensor.as<char>()[0] = 0;  // the tensor need not start where a page does
    tensor.as<char>()[pages[page].end - 1] = 0;
  });
}

}  // namespace driveops
