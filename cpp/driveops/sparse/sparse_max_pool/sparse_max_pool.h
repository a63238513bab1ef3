#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct PooledSites {
  TensorView features;  // [M, C], which is 0 for an output without inputs
  TensorView winners;   // [M, C] int32, for the backward pass: the argmax as a kernel offset, or -1
};

// The maximum over the rows that each output reads. It is NaN if one of its values is, and comes from the first kernel
// offset that has it.
//
//   features  [N, C]  floating point
//   rules     [K, M]  the rulebook: see sparse/rules/rules.h
PooledSites sparse_max_pool(Context& context, const TensorView& features, const TensorView& rules);

// No input row may appear twice at one kernel offset.
TensorView sparse_max_pool_backward(Context& context, const TensorView& grad_output, const TensorView& rules,
                                    const TensorView& argmax, int64_t num_inputs);

}  // namespace driveops
