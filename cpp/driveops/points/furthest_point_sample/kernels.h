#pragma once

#include <cstdint>

#include "driveops/core/cuda_library.h"
#include "driveops/points/bvh/bvh.h"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/furthest_point_sample/furthest_point_sample.h"

namespace driveops {

// The minimum distance of an empty slot. No real one is below it, so it never changes and is never the argmax.
inline constexpr int kEmptyDistance = -1;

// The initial minimum distance of a matrix's point. NaN never changes and is never the argmax either, and a matrix may
// hold any other number.
template <class Real>
DRIVEOPS_INLINE Real initial_distance(Real on_diagonal) {
  return on_diagonal <= kInf<Real> ? kInf<Real> : on_diagonal;
}

// `samples` is not empty. `sampled` has the shape and the counts of the clouds that they make, but no data.
DRIVEOPS_DECLARE_CPU_KERNELS(void furthest_point_sample_cpu(Context& context, const Clouds& clouds,
                                                            const Clouds& sampled, int64_t* samples);
                             void furthest_point_sample_from_distances_cpu(Context& context,
                                                                           const TensorView& distances,
                                                                           int64_t num_samples, int64_t* samples);)

DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_cuda(Context& context, const Clouds& clouds, const Clouds& sampled,
                                                       int64_t* samples);
DRIVEOPS_CUDA_LAUNCHER void furthest_point_sample_from_distances_cuda(Context& context, const TensorView& distances,
                                                                      int64_t num_samples, int64_t* samples);

}  // namespace driveops
