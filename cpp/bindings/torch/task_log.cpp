#include "driveops/core/task_log.h"

// For ctypes.
extern "C" [[gnu::visibility("default")]] void driveops_log_tasks(driveops::TaskLog* log) { driveops::log_tasks(log); }
