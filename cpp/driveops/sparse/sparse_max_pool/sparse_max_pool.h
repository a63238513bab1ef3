#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

struct PooledSites {
  TensorView features;  // [M, C], which is 0 where no tap names a row
  TensorView winners;   // [M, C] int32, for the backward pass: the tap that gave each maximum, or -1
};

// The maximum over the rows that each output reads. It is NaN if one of its values is, and comes from the first tap
// that has it.
//
//   features  [N, C]  floating point
//   rules     [K, M]  see sparse/rules/rules.h
PooledSites sparse_max_pool(Context& context, const TensorView& features, const TensorView& rules);

// No tap may name a row twice.
TensorView sparse_max_pool_backward(Context& context, const TensorView& grad_output, const TensorView& rules,
                                    const TensorView& winners, int64_t num_inputs);

}  // namespace driveops
