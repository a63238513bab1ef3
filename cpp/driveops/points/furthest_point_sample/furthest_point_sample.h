// Furthest point sampling (FPS). Each sample is the argmax of the minimum distance to those chosen so far, and ties go
// to the lowest index. So the first is a cloud's first point, and so is every sample once all distances are 0.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/context.h"
#include "driveops/points/clouds.h"

namespace driveops {

// [B, num_samples] int64, or [num_samples] for a single cloud, of 3 columns. Distances are those of `knn`. A point that
// is not finite is never chosen, and a cloud without others gives -1.
//
// With `sample_counts` [B], in int32 or int64, each cloud has its own count. `num_samples` is then their sum, and the
// result is [num_samples], cloud after cloud. Bad counts are an error on the CPU, and give all -1 on CUDA.
TensorView furthest_point_sample(Context& context, const Clouds& clouds, int64_t num_samples,
                                 const std::optional<TensorView>& sample_counts = std::nullopt);

// The same from `distances` [B, N, N], whose row i is read once point i is chosen. A point with NaN on the diagonal is
// never chosen, and any other NaN is ignored.
TensorView furthest_point_sample_from_distances(Context& context, const TensorView& distances, int64_t num_samples);

}  // namespace driveops
