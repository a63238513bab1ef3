#include "bindings/torch/plan_trial.h"

#include <cstdint>
#include <memory>

#include "driveops/core/memory.h"
#include "driveops/core/planner.h"
#include "driveops/core/platform.h"

namespace driveops::torch_binding {
namespace {

thread_local std::unique_ptr<PlanTrial> trial;

}  // namespace

PlanTrial* plan_trial() { return trial.get(); }

void* unreadable_like(const void* data) {
  return placeholder(DType::kUInt8, {}).as<char>() + (reinterpret_cast<uintptr_t>(data) % kCacheLineBytes);
}

extern "C" {

// With null for `scratch`, operators plan.
DRIVEOPS_EXPORT void driveops_start_plan_trial(void* scratch, int64_t bytes) {
  const bool is_planning = scratch == nullptr;
  trial =
      std::make_unique<PlanTrial>(PlanTrial{is_planning, {is_planning ? unreadable_like(nullptr) : scratch, bytes}});
}

// Returns the most scratch that was taken, in bytes.
DRIVEOPS_EXPORT int64_t driveops_end_plan_trial() {
  const int64_t bytes = trial->scratch.peak_bytes();
  trial.reset();
  return bytes;
}
}

}  // namespace driveops::torch_binding
