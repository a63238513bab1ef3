#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/furthest_point_sample/furthest_point_sample.h"
#include "driveops/points/tree/forest.h"

namespace driveops {

// The least distance of a place without a point. No real one is below it, so it never changes or wins.
inline constexpr int kAbsentDistance = -1;

// What a matrix's point starts with. NaN never changes or wins either, and a matrix may hold any other number.
template <class Real>
DRIVEOPS_INLINE Real first_distance(Real on_diagonal) {
  return on_diagonal <= kInfinite<Real> ? kInfinite<Real> : on_diagonal;
}

// `samples` is [clouds, num_samples], and not empty.
DRIVEOPS_DECLARE_CPU_KERNELS(void furthest_point_sample_cpu(Context& context, const Clouds& clouds, int64_t num_samples,
                                                            int64_t* samples);
                             void furthest_point_sample_from_distances_cpu(Context& context,
                                                                           const TensorView& distances,
                                                                           int64_t num_samples, int64_t* samples);)

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_cuda(Context& context, const Clouds& clouds, int64_t num_samples,
                                                       int64_t* samples);
DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_from_distances_cuda(Context& context, const TensorView& distances,
                                                                      int64_t num_samples, int64_t* samples);

}  // namespace driveops
