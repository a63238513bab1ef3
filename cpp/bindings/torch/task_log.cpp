#include "driveops/core/task_log.h"

#include "driveops/core/platform.h"

// For ctypes.
extern "C" DRIVEOPS_EXPORT void driveops_log_tasks(driveops::TaskLog* log) { driveops::log_tasks(log); }
