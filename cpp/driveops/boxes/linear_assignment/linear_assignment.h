// Hungarian matching, as DETR-style heads match their queries to the boxes of each sample.
#pragma once

#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// [B, R] int64: each row's column in the cheapest assignment of each matrix of `cost` [B, R, C], or -1. Matrix b has
// only its first `counts[b]` columns, if `counts` [B] is given. Infinity forbids a pair. Ties fall as in SciPy.
// A matrix with NaN, -inf, no feasible assignment, sums beyond 1e300 or a count outside 0 to C throws on the CPU.
// On CUDA all its rows get -2.
TensorView linear_assignment(Context& context, const TensorView& cost, const std::optional<TensorView>& counts);

}  // namespace driveops
