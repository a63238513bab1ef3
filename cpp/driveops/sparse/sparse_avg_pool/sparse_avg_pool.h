#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// [M, C]: the mean over the rows that each output reads, or 0 if it reads none.
//
//   features  [N, C]  floating point
//   rules     [K, M]  the rulebook: see sparse/rules/rules.h
TensorView sparse_avg_pool(Context& context, const TensorView& features, const TensorView& rules);

// No input row may appear twice at one kernel offset.
TensorView sparse_avg_pool_backward(Context& context, const TensorView& grad_output, const TensorView& rules,
                                    int64_t num_inputs);

}  // namespace driveops
