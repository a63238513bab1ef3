// The kernels' declarations, and the geometry of a sample in the volume of depths times values.
//
// A trilinear sample of that volume is a weighted sum of four pixels' values: each weighs its bilinear share times its
// depth score, which is linear between two bins. So the bilinear sampler gets four samples of one corner for each. The
// gradients of their weights, the dot products of those pixels with the result's gradient, give all but that of
// `value`.
#pragma once

#include <cstdint>

#include "driveops/camera/attention/kernels.h"
#include "driveops/camera/depth_weighted_attention/depth_weighted_attention.h"

namespace driveops {

struct DepthAttentionProblem {
  DepthAttentionInputs inputs;
  SamplingShape shape;

  // For the sampler, whose points are the corners.
  [[nodiscard]] DRIVEOPS_HOST_INLINE SamplingShape corners_shape() const {
    SamplingShape corners = shape;
    corners.num_points *= 4;
    return corners;
  }
};

DRIVEOPS_HOST_INLINE HeadMaps head_maps_of(const DepthAttentionInputs& inputs) {
  return HeadMaps({Attention::kDeformable, inputs.value, inputs.spatial_shapes, inputs.level_start_index, {}, {}});
}

// What to ask of the sampler's backward pass. One of the two may be `no_gradient()`.
DRIVEOPS_HOST_INLINE TensorView no_gradient() { return view_of(nullptr, DType::kFloat32, {0}); }
DRIVEOPS_HOST_INLINE SamplingGradients corner_gradients(const TensorView& grad_value, const TensorView& dots) {
  return {{{grad_value}}, dots, no_gradient()};
}

// `kClear` is a device's clear_tensor.
template <auto kClear>
void clear_all_but_value(Context& context, const DepthAttentionGradients& gradients) {
  kClear(context, gradients.depth);
  kClear(context, gradients.sampling_locations);
  kClear(context, gradients.weights);
}

template <class Real>
DRIVEOPS_INLINE Real bin_position(Real z, int32_t num_bins) {
  return (z * static_cast<Real>(num_bins)) - Real{0.5};
}

// The four pixels around a sample, in a map of one row each. None is inside if its `position` among the bins is not.
template <class Real>
DRIVEOPS_INLINE Sample<Real> pixels_around(const HeadMap& map, int32_t num_bins, Real x, Real y, Real position,
                                           Real weight) {
  const Real end = num_bins > 0 ? static_cast<Real>(num_bins) : -1;
  const bool near = both(position > -1, position < end);
  return deformable_sample<Real>(map, 1, near ? x : NAN, y, weight);
}

// A pixel's depths in the bins below and above a sample, with 0 for one outside.
template <class Value>
struct DepthPair {
  Value lower;
  Value upper;
};

template <class Value>
struct VolumeGrad {
  SampleGrad<Value> planar;
  Value z;
};

// The eight corners of a trilinear sample, for one sample or a vector of them.
template <class Value>
struct VolumeStencil {
  BilinearStencil<Value> pixels;
  ZeroPaddedTap<Value> bins;

  // A bin of weight 0 matters only to the gradient of z, and adds not even an infinity to the score.
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> bin_contributes(int side) const {
    return both(bins.inside[side], bins.weight(side) != 0);
  }

  [[nodiscard]] DRIVEOPS_INLINE Value score(const DepthPair<Value>& depths) const {
    return (bins.weight(0) * (bin_contributes(0) ? depths.lower : Value{})) +
           (bins.weight(1) * (bin_contributes(1) ? depths.upper : Value{}));
  }

  // A pixel's weight but for its score.
  [[nodiscard]] DRIVEOPS_INLINE Value share(int corner) const { return pixels.weight * pixels.bilinear_weight(corner); }

  // From the dot product of the result's gradient with each pixel, which is 0 for one outside.
  [[nodiscard]] DRIVEOPS_INLINE VolumeGrad<Value> gradients(const Value (&dots)[4], const DepthPair<Value> (&depths)[4],
                                                            int32_t num_bins) const {
    Value scored[4];
    Value slopes[4];
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      scored[corner] = dots[corner] * score(depths[corner]);
      slopes[corner] = dots[corner] * (depths[corner].upper - depths[corner].lower);
    }
    return {pixels.gradients(scored),
            pixels.weight * static_cast<LaneOf<Value>>(num_bins) * pixels.gradients(slopes).weight};
  }
};

// For the sampler: the whole of one row.
template <class Real>
DRIVEOPS_INLINE Sample<Real> corner_sample(int32_t is_read, Real weight, int64_t row) {
  return {{is_read, weight, 0, 0, 0, 0}, row, 0};
}

DRIVEOPS_DECLARE_CPU_KERNELS(void depth_weighted_attention_cpu(Context& context, const DepthAttentionProblem& problem,
                                                               const TensorView& output);
                             void depth_weighted_attention_backward_cpu(Context& context,
                                                                        const DepthAttentionProblem& problem,
                                                                        const TensorView& grad_output,
                                                                        const DepthAttentionGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void depth_weighted_attention_cuda(Context& context, const DepthAttentionProblem& problem,
                                                          const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void depth_weighted_attention_backward_cuda(Context& context,
                                                                   const DepthAttentionProblem& problem,
                                                                   const TensorView& grad_output,
                                                                   const DepthAttentionGradients& gradients);

}  // namespace driveops
