// For tests: lets this thread's operators plan as with a Planner, or take their scratch as from a BufferContext. The
// operator suite can then hold every plan to its run.
#pragma once

#include "driveops/core/scratch_stack.h"

namespace driveops::torch_binding {

struct PlanTrial {
  bool is_planning;
  ScratchStack scratch;
};

// Null outside such a test.
PlanTrial* plan_trial();

// A placeholder's address, with the alignment of `data`.
void* unreadable_like(const void* data);

}  // namespace driveops::torch_binding
