// Shows on any machine how a job is cut for many threads. For tools/bench_threads.py.
#pragma once

#include <cstdint>

namespace driveops {

// Times are those of the thread's CPU clock.
struct TaskRecord {
  int64_t task;     // 0 starts a phase, which is one call of Workers::run
  int64_t workers;  // that would share the phase
  int64_t start_ns;
  int64_t end_ns;
};

struct TaskLog {
  int64_t num_threads;
  TaskRecord* records;
  int64_t capacity;
  int64_t size;  // goes on counting past the capacity
};

// Until it is called with null, Workers cuts jobs for the log's threads, but runs each task on the calling thread and
// records it. Only one thread of the process may call operators meanwhile.
void log_tasks(TaskLog* log);

}  // namespace driveops
