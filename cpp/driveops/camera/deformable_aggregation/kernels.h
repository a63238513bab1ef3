// The kernels' declarations, their checked arguments, and the geometry that they share.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"
#include "driveops/camera/feature_level.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"

namespace driveops {

struct AggregationSizes {
  int64_t batch_size;
  int64_t num_anchors;
  int64_t num_points;
  int64_t num_cameras;
  int64_t num_levels;
  int64_t num_groups;
  int64_t num_channels;
};

struct AggregationProblem {
  AggregationInputs inputs;
  AggregationSizes sizes;
  const FeatureLevel* levels;  // [K, L], each checked. Not on CUDA, where the kernels read and check the tables
};

template <class Real>
DRIVEOPS_INLINE bool is_in_view(Real x, Real y) {
  return x > Real{0} && x < Real{1} && y > Real{0} && y < Real{1};
}

// The four pixels around a location in one map. Corner i lies on side i % 2 in x and i / 2 in y.
template <class Real>
struct LevelSample {
  DRIVEOPS_INLINE LevelSample(const FeatureLevel& level, Real x, Real y)
      : column(zero_padded_tap((x * static_cast<Real>(level.width)) - Real{0.5}, level.width)),
        row(zero_padded_tap((y * static_cast<Real>(level.height)) - Real{0.5}, level.height)),
        first(level.start + (static_cast<int64_t>(row.lower) * level.width) + static_cast<int64_t>(column.lower)),
        width(level.width) {}

  [[nodiscard]] DRIVEOPS_INLINE bool inside(int corner) const {
    return column.inside[corner % 2] && row.inside[corner / 2];
  }
  [[nodiscard]] DRIVEOPS_INLINE Real weight(int corner) const {
    return column.weight(corner % 2) * row.weight(corner / 2);
  }

  ZeroPaddedTap<Real> column;
  ZeroPaddedTap<Real> row;
  int64_t first;
  int64_t width;
};

DRIVEOPS_DECLARE_CPU_KERNELS(
    void deformable_aggregation_cpu(Context& context, const AggregationProblem& problem, const TensorView& output);
    void deformable_aggregation_backward_cpu(Context& context, const AggregationProblem& problem,
                                             const TensorView& grad_output, const AggregationGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void deformable_aggregation_cuda(Context& context, const AggregationProblem& problem,
                                                        const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void deformable_aggregation_backward_cuda(Context& context, const AggregationProblem& problem,
                                                                 const TensorView& grad_output,
                                                                 const AggregationGradients& gradients);

}  // namespace driveops
