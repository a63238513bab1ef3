#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The numbers stand in exported graphs.
enum class SegmentMode : int64_t { kMax = 0, kMean = 1, kSum = 2, kMin = 3 };  // NOLINT(performance-enum-size)

struct ReducedSegments {
  TensorView features;  // [S, C], which is 0 for a segment without rows
  TensorView argmax;    // int32 [S, C]: the row that gave each maximum or minimum, or -1. [0] if not needed
};

// Reduces the rows from offsets[s] up to offsets[s + 1], for each segment s. A maximum or minimum is NaN if one of its
// values is, and comes from the first row that has it.
//
//   features  [N, C]   floating point
//   offsets   [S + 1]  int32 or int64, sorted, from 0 to N. Others throw on the CPU, and on CUDA make every result NaN
ReducedSegments segment_reduce(Context& context, const TensorView& features, const TensorView& offsets,
                               SegmentMode mode, bool needs_argmax);

TensorView segment_reduce_backward(Context& context, const TensorView& grad_output, const Dims& features_size,
                                   const TensorView& offsets, const TensorView& argmax, SegmentMode mode);

}  // namespace driveops
