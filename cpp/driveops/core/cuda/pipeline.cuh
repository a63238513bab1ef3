// A multistage software pipeline: a block computes on one stage of shared memory while cp.async fills the next ones.
#pragma once

#include "driveops/core/cuda/async_copy.cuh"

namespace driveops::gpu {

inline constexpr int kNumStages = 3;

// For each step in turn, `fetch(stage)` starts its copies and `compute(stage)` later uses them. Every thread makes
// the call. A barrier must come between its end and any other use of the stages.
template <class Stage, class Fetch, class Compute>
__device__ __forceinline__ void run_pipeline(Stage (&stages)[kNumStages], int num_steps, const Fetch& fetch,
                                             const Compute& compute) {
  int fetched = 0;  // the stage after it is the one to compute on
#pragma unroll 1
  for (int step = 1 - kNumStages; step < num_steps; ++step) {
    if (step >= 0) {
      wait_for_copies<kNumStages - 2>();
      __syncthreads();  // all threads' copies have landed, and all have left the stage that is fetched into
    }
    if (step + kNumStages - 1 < num_steps) fetch(stages[fetched]);
    commit_copies();
    fetched = fetched + 1 == kNumStages ? 0 : fetched + 1;
    if (step >= 0) compute(stages[fetched]);
  }
}

}  // namespace driveops::gpu
