// The kernels' declarations, and the samples of both kinds of attention for the bilinear sampler.
#pragma once

#include <cstdint>

#include "driveops/camera/attention/attention.h"
#include "driveops/camera/feature_level.h"
#include "driveops/camera/sampling/sample.h"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct AttentionProblem {
  AttentionInputs inputs;
  SamplingShape shape;
};

// A head's part of one map, in `value` as rows of D channels.
struct HeadMap {
  int64_t origin;  // the row of pixel (0, 0)
  int32_t height;
  int32_t width;
  bool valid;
};

class HeadMaps {
 public:
  DRIVEOPS_HOST_INLINE explicit HeadMaps(const AttentionInputs& inputs)
      : shapes_(inputs.spatial_shapes),
        starts_(inputs.level_start_index),
        num_pixels_(inputs.value.sizes[1]),
        num_heads_(inputs.value.sizes[2]) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_heads() const { return num_heads_; }

  [[nodiscard]] DRIVEOPS_INLINE FeatureLevel level(int64_t index) const {
    return {shapes_.integer_at(index, 0), shapes_.integer_at(index, 1), starts_.integer_at(index)};
  }

  // For a level that is valid.
  [[nodiscard]] DRIVEOPS_INLINE HeadMap of(const FeatureLevel& map, int64_t batch, int64_t head) const {
    return {(((batch * num_pixels_) + map.start) * num_heads_) + head, static_cast<int32_t>(map.height),
            static_cast<int32_t>(map.width), true};
  }

  [[nodiscard]] DRIVEOPS_INLINE HeadMap checked(const SampleIndex& sample_index) const {
    const FeatureLevel map = level(sample_index.level);
    return map.lies_within(num_pixels_) && map.has_exact_sides() ? of(map, sample_index.batch, sample_index.head)
                                                                 : HeadMap{};
  }

 private:
  AnyTensor<2> shapes_;
  AnyTensor<1> starts_;
  int64_t num_pixels_;
  int64_t num_heads_;
};

template <class Real>
DRIVEOPS_INLINE Sample<Real> deformable_sample(const HeadMap& map, int64_t num_heads, Real x, Real y, Real weight) {
  const auto width = static_cast<Real>(map.width);
  const auto height = static_cast<Real>(map.height);
  return Sample<Real>::bilinear((x * width) - Real{0.5}, (y * height) - Real{0.5}, weight, map.height, map.width,
                                map.origin, num_heads, width, height);
}

// A map of no pixels adds nothing.
template <class Real>
DRIVEOPS_INLINE Sample<Real> pixel_sample(const HeadMap& map, int64_t num_heads, int64_t x, int64_t y, Real weight) {
  const int64_t pixel =
      (clamp_value<int64_t>(y, 0, map.height - 1) * map.width) + clamp_value<int64_t>(x, 0, map.width - 1);
  const bool has_pixels = both(map.height > 0, map.width > 0);
  return {{has_pixels ? 1 : 0, has_pixels ? weight : 0, 0, 0, 0, 0}, map.origin + (pixel * num_heads), 0};
}

DRIVEOPS_DECLARE_CPU_KERNELS(void attention_cpu(Context& context, const AttentionProblem& problem,
                                                const TensorView& output);
                             void attention_backward_cpu(Context& context, const AttentionProblem& problem,
                                                         const TensorView& grad_output,
                                                         const SamplingGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void attention_cuda(Context& context, const AttentionProblem& problem, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void attention_backward_cuda(Context& context, const AttentionProblem& problem,
                                                    const TensorView& grad_output, const SamplingGradients& gradients);

}  // namespace driveops
