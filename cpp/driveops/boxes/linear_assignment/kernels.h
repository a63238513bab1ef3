#pragma once

#include <cstdint>

#include "driveops/boxes/linear_assignment/linear_assignment.h"
#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

// The worst matrix takes short^2 * long / 2 steps.
inline constexpr int64_t kMaxShortSide = 4096;
inline constexpr int64_t kMaxLongSide = 32768;

// A path moves a dual by at most twice this, so none comes near to overflow. A sum that overflows all the same is of a
// path that is too long anyway.
inline constexpr double kMaxPathLength = 1e300;

DRIVEOPS_INLINE bool is_valid_cost(double cost) { return cost > -kInf<double>; }

// How many columns each matrix has. A given count is unchecked.
struct ColumnCounts {
  DRIVEOPS_INLINE int64_t operator[](int64_t matrix) const { return are_given ? given.integer_at(matrix) : all; }

  AnyTensor<1> given;
  bool are_given;
  int64_t all;
};

// Finds why a matrix in the host's memory has no result, and throws that.
[[noreturn]] void refuse_cost_matrix(const TensorView& cost, int64_t matrix, int64_t count);

// `result` is not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void linear_assignment_cpu(Context& context, const TensorView& cost,
                                                        const ColumnCounts& counts, int64_t* result);)

DRIVEOPS_CUDA_LAUNCHER void linear_assignment_cuda(Context& context, const TensorView& cost, const ColumnCounts& counts,
                                                   int64_t* result);

}  // namespace driveops
