// The kernels' declarations, and the locator for the bilinear sampler.
#pragma once

#include <cmath>
#include <cstdint>

#include "driveops/camera/multi_view_sample/multi_view_sample.h"
#include "driveops/camera/sampling/sample.h"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

// To the sampler each of the Q * P points is a query, with one head and one sample per level.
DRIVEOPS_HOST_INLINE SamplingShape shape_of(const MultiViewInputs& inputs) {
  const Dims& sizes = inputs.weights.sizes;
  return {sizes[0], sizes[1] * sizes[2], 1, sizes[3], 1, inputs.feature_maps.views[0].sizes[4]};
}

template <class RealType>
class MultiViewLocator {
 public:
  using Real = RealType;
  static constexpr int kCorners = 4;

  // The two are contiguous, and of Real.
  DRIVEOPS_HOST_INLINE MultiViewLocator(const Maps& maps, const TensorView& locations, const TensorView& weights)
      : locations_(locations.as<Real>()),
        weights_(weights.as<Real>()),
        num_queries_(weights.sizes[1] * weights.sizes[2]),
        num_levels_(maps.count),
        num_views_(maps.views[0].sizes[1]) {
    for (int level = 0; level < Maps::kMostCount; ++level) {
      heights_[level] = static_cast<int32_t>(maps.views[level].sizes[2]);
      widths_[level] = static_cast<int32_t>(maps.views[level].sizes[3]);
    }
  }

  [[nodiscard]] DRIVEOPS_INLINE Sample<Real> at(const SampleIndex& sample_index) const {
    const int64_t point = (sample_index.batch * num_queries_) + sample_index.query;
    const Real* location = locations_ + (3 * point);
    const Real x = location[0];
    // In double the product is exact, and so is the half that is added to it.
    const double view = static_cast<double>(location[2]) * static_cast<double>(num_views_ - 1);
    const bool is_seen = both(view > -0.5, view + 0.5 < static_cast<double>(num_views_));
    const int32_t height = heights_[sample_index.level];
    const int32_t width = widths_[sample_index.level];
    const auto scale_x = static_cast<Real>(width - 1);
    const auto scale_y = static_cast<Real>(height - 1);
    const int64_t image = (sample_index.batch * num_views_) + static_cast<int64_t>(is_seen ? view + 0.5 : 0);
    return Sample<Real>::bilinear((is_seen ? x : kNaN<Real>)*scale_x, location[1] * scale_y,
                                  weights_[(point * num_levels_) + sample_index.level], height, width,
                                  image * height * width, 1, scale_x, scale_y);
  }

 private:
  const Real* locations_;
  const Real* weights_;
  int64_t num_queries_;
  int64_t num_levels_;
  int64_t num_views_;
  int32_t heights_[Maps::kMostCount];
  int32_t widths_[Maps::kMostCount];
};

// A point's gradient, from the `grads`, [points, L, 2], of its samples.
template <class Real>
DRIVEOPS_INLINE void sum_over_levels(const Real* grads, int64_t num_levels, int64_t point, const AnyArray& gradient) {
  Real x = 0;
  Real y = 0;
  for (int64_t sample = point * num_levels; sample < (point + 1) * num_levels; ++sample) {
    x += grads[2 * sample];
    y += grads[(2 * sample) + 1];
  }
  gradient.set(3 * point, x);
  gradient.set((3 * point) + 1, y);
  gradient.set((3 * point) + 2, Real{0});
}

// `gradients.positions` holds each level's gradient, which the kernel then sums into `grad_locations`.
struct MultiViewBackward {
  TensorView grad_output;
  SamplingGradients gradients;
  TensorView grad_locations;
};

DRIVEOPS_DECLARE_CPU_KERNELS(void multi_view_sample_cpu(Context& context, const MultiViewInputs& inputs,
                                                        const TensorView& output);
                             void multi_view_sample_backward_cpu(Context& context, const MultiViewInputs& inputs,
                                                                 const MultiViewBackward& pass);)

DRIVEOPS_CUDA_LAUNCHER void multi_view_sample_cuda(Context& context, const MultiViewInputs& inputs,
                                                   const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void multi_view_sample_backward_cuda(Context& context, const MultiViewInputs& inputs,
                                                            const MultiViewBackward& pass);

}  // namespace driveops
