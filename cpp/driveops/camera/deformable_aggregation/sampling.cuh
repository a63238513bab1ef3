// What the CUDA kernels of both passes share: locations, weights and maps, read and checked on the device.
#pragma once

#include <cstdint>

#include "driveops/camera/deformable_aggregation/kernels.h"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"

namespace driveops::gpu {

// Where a sample reads features. In a map that is not valid it reads nothing, and its fractions are NaN.
template <class Real>
struct SampleCorners {
  int64_t first;  // the row of corner 0, which may lie outside
  int32_t height;
  int32_t width;
  Real fraction_x;
  Real fraction_y;
  uint32_t inside;  // a bit per corner

  [[nodiscard]] __device__ __forceinline__ bool has(int corner) const { return ((inside >> corner) & 1) != 0; }
  [[nodiscard]] __device__ __forceinline__ int64_t row(int corner) const {
    return first + (corner / 2 * width) + (corner % 2);
  }
  [[nodiscard]] __device__ __forceinline__ Real weight(int corner) const {
    return (corner % 2 == 0 ? 1 - fraction_x : fraction_x) * (corner / 2 == 0 ? 1 - fraction_y : fraction_y);
  }
};

// A sample's corners as elements of features, worked out once for all channels.
struct CornerOffsets {
  CornerOffsets() = default;

  template <class Real>
  __device__ __forceinline__ CornerOffsets(const SampleCorners<Real>& corners, const TensorView& features,
                                           int64_t batch)
      : upper((batch * features.strides[0]) + (corners.row(0) * features.strides[1])),
        lower((batch * features.strides[0]) + (corners.row(2) * features.strides[1])),
        inside(corners.inside) {}

  // Zeros for a corner outside.
  template <int kWidth, class T>
  __device__ __forceinline__ void load(const TensorView& features, int64_t channel, Pack<T, kWidth> (&packs)[4]) const {
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t offset = (corner / 2 == 0 ? upper : lower) + (corner % 2 * features.strides[1]);
      packs[corner] = load_pack_if<kWidth>(((inside >> corner) & 1) != 0, features.as<T>() + channel, offset);
    }
  }

  int64_t upper;
  int64_t lower;
  uint32_t inside;
};

// Anchors are numbered through the batch, pairs (point, camera) through the anchors, and samples (pair, level)
// through the pairs.
template <class Real>
struct Sampling {
  AggregationSizes sizes;
  int64_t num_rows;       // of features
  const Real* locations;  // [pairs, 2]
  const Real* weights;    // [samples, G]
  AnyArray shapes;
  AnyArray starts;
  int64_t shape_strides[3];
  int64_t start_strides[2];

  [[nodiscard]] DRIVEOPS_INLINE int64_t pairs_per_anchor() const { return sizes.num_points * sizes.num_cameras; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_pairs() const {
    return sizes.batch_size * sizes.num_anchors * pairs_per_anchor();
  }

  [[nodiscard]] __device__ __forceinline__ bool in_view(int64_t pair) const {
    return is_in_view(locations[2 * pair], locations[(2 * pair) + 1]);
  }

  // For a pair that is in view.
  [[nodiscard]] __device__ __forceinline__ SampleCorners<Real> corners(int64_t pair, int64_t level) const {
    const int64_t camera = pair % sizes.num_cameras;
    const int64_t shape = (camera * shape_strides[0]) + (level * shape_strides[1]);
    const FeatureLevel map{shapes.integer_at(shape), shapes.integer_at(shape + shape_strides[2]),
                           starts.integer_at((camera * start_strides[0]) + (level * start_strides[1]))};
    if (!map.lies_within(num_rows) || !map.has_exact_sides()) return {0, 0, 0, NAN, NAN, 0};
    const LevelSample<Real> sample(map, locations[2 * pair], locations[(2 * pair) + 1]);
    uint32_t inside = 0;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) inside |= sample.inside(corner) ? 1U << corner : 0;
    return {sample.first,
            static_cast<int32_t>(map.height),
            static_cast<int32_t>(map.width),
            sample.column.fraction,
            sample.row.fraction,
            inside};
  }
};

// Owns what a Sampling points to.
class SamplingInputs {
 public:
  SamplingInputs(Context& context, const AggregationProblem& problem)
      : problem_(problem),
        locations_(context, problem.inputs.sampling_locations, real_dtype(problem.inputs.features.dtype)),
        weights_(context, problem.inputs.weights, real_dtype(problem.inputs.features.dtype)) {}

  template <class Real>
  [[nodiscard]] Sampling<Real> as() const {
    const TensorView& shapes = problem_.inputs.spatial_shapes;
    const TensorView& starts = problem_.inputs.level_start_index;
    return {problem_.sizes,
            problem_.inputs.features.sizes[1],
            locations_.view().as<Real>(),
            weights_.view().as<Real>(),
            AnyArray(shapes),
            AnyArray(starts),
            {shapes.strides[0], shapes.strides[1], shapes.strides[2]},
            {starts.strides[0], starts.strides[1]}};
  }

 private:
  const AggregationProblem& problem_;
  DenseTensor locations_;
  DenseTensor weights_;
};

inline bool has_packed_groups(const TensorView& features, const AggregationSizes& sizes) {
  return is_packable(features, 2) && sizes.num_channels / sizes.num_groups % kPackWidth == 0;
}

}  // namespace driveops::gpu
