// A layer on a GPU caches its rulebook while the version counter of the indices stays the same. This is the check, on
// the GPU, for the writes that bypass that counter.
#pragma once

#include <span>

#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// If `indices` and `coords` differ, poisons each contiguous target: floating point with NaN, and a rulebook with 2^31 -
// 1. It does not synchronize. The CPU can compare without it.
void spoil_unless_equal(const Context& context, const TensorView& indices, const TensorView& coords,
                        std::span<const TensorView> targets);

DRIVEOPS_CUDA_LAUNCHER void spoil_unless_equal_cuda(const Context& context, const TensorView& indices,
                                                    const TensorView& coords, const TensorView& target);

}  // namespace driveops
