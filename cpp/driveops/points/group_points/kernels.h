// One weighted gather serves both operators: grouping is interpolation with one term per row, and without weights.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

// A term is one index with its weight. Terms are in the order of the elements of `indices`.
struct GatherProblem {
  const char* operator_name;
  TensorView indices;  // [B, M, K], with axes of 1 for those that the caller's lacks
  TensorView weights;  // likewise, or of rank 0
  int64_t num_points;  // of a cloud
  int64_t num_channels;
  int64_t num_rows;       // of the result
  int64_t terms_per_row;  // 1 without weights

  [[nodiscard]] DRIVEOPS_INLINE bool has_weights() const { return weights.sizes.rank() > 0; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_terms() const { return num_rows * terms_per_row; }
};

[[noreturn]] void fail_index(const GatherProblem& problem, int64_t index);

// The results are contiguous and not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void gather_points_cpu(Context& context, const GatherProblem& problem,
                                                    const TensorView& features, const TensorView& output);
                             void scatter_points_cpu(Context& context, const GatherProblem& problem,
                                                     const TensorView& grad_output, const TensorView& grad_features);
                             void dot_points_cpu(Context& context, const GatherProblem& problem,
                                                 const TensorView& features, const TensorView& grad_output,
                                                 const TensorView& grad_weights);)

DRIVEOPS_CUDA_LAUNCHER void gather_points_cuda(Context& context, const GatherProblem& problem,
                                               const TensorView& features, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void scatter_points_cuda(Context& context, const GatherProblem& problem,
                                                const TensorView& grad_output, const TensorView& grad_features);
DRIVEOPS_CUDA_LAUNCHER void dot_points_cuda(Context& context, const GatherProblem& problem, const TensorView& features,
                                            const TensorView& grad_output, const TensorView& grad_weights);

}  // namespace driveops
