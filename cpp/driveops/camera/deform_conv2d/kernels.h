// The kernels' declarations, their checked arguments, and the geometry that they share.
#pragma once

#include <cstdint>

#include "driveops/camera/deform_conv2d/deform_conv2d.h"
#include "driveops/camera/sampling/sample.h"
#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"

namespace driveops {

struct ConvAxis {
  int64_t size;
  int64_t output_size;
  int64_t kernel_size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  // Of a tap before its offset.
  [[nodiscard]] DRIVEOPS_INLINE int64_t position(int64_t output, int64_t tap) const {
    return (output * stride) - padding + (tap * dilation);
  }
};

struct ConvSizes {
  int64_t batch_size;
  int64_t num_channels;
  int64_t num_outputs;  // channels of the result
  int64_t num_groups;
  int64_t num_offset_groups;
  ConvAxis y;
  ConvAxis x;

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_taps() const { return y.kernel_size * x.kernel_size; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_pixels() const { return y.output_size * x.output_size; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t group_channels() const { return num_channels / num_groups; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t group_outputs() const { return num_outputs / num_groups; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t head_channels() const { return num_channels / num_offset_groups; }
};

struct DeformConvProblem {
  ConvSizes sizes;
  TensorView input;
  TensorView offset;
  TensorView weight;
  TensorView bias;  // empty if it is absent, as is the mask
  TensorView mask;
  bool half_products;
};

// A tap is one position of the convolution kernel. This is a tap of a pixel of the result, in one offset group.
struct ConvTap {
  int64_t image;
  int64_t y;
  int64_t x;
  int64_t offset_group;
  int64_t kernel_y;
  int64_t kernel_x;
};

class ConvTaps {
 public:
  DRIVEOPS_HOST_INLINE explicit ConvTaps(const DeformConvProblem& problem)
      : y_(problem.sizes.y), x_(problem.sizes.x), offset_(problem.offset), mask_(problem.mask) {}

  // In a channels-last input whose pixels are cut into `num_heads` rows.
  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE Sample<Real> sample(const ConvTap& tap, int64_t head, int64_t num_heads) const {
    const int64_t channel = (((tap.offset_group * y_.kernel_size) + tap.kernel_y) * x_.kernel_size) + tap.kernel_x;
    const Real y = static_cast<Real>(y_.position(tap.y, tap.kernel_y)) +
                   offset_.real_at<Real>(tap.image, 2 * channel, tap.y, tap.x);
    const Real x = static_cast<Real>(x_.position(tap.x, tap.kernel_x)) +
                   offset_.real_at<Real>(tap.image, (2 * channel) + 1, tap.y, tap.x);
    const Real weight = mask_.array.data == nullptr ? 1 : mask_.real_at<Real>(tap.image, channel, tap.y, tap.x);
    return Sample<Real>::bilinear(x, y, weight, static_cast<int32_t>(y_.size), static_cast<int32_t>(x_.size),
                                  (tap.image * y_.size * x_.size * num_heads) + head, num_heads);
  }

 private:
  ConvAxis y_;
  ConvAxis x_;
  AnyTensor<4> offset_;
  AnyTensor<4> mask_;
};

// Writes those of the gradients of offset and mask that are needed.
class TapGradients {
 public:
  DRIVEOPS_HOST_INLINE TapGradients(const ConvSizes& sizes, const DeformConvGradients& gradients)
      : sizes_(sizes), offset_(gradients.offset), mask_(gradients.mask) {}

  [[nodiscard]] DRIVEOPS_INLINE bool are_needed() const { return offset_.data != nullptr || mask_.data != nullptr; }

  template <class Real>
  DRIVEOPS_INLINE void set(int64_t image, int64_t offset_group, int64_t tap, int64_t pixel,
                           SampleGrad<Real> grads) const {
    const int64_t plane = (((image * sizes_.num_offset_groups) + offset_group) * sizes_.num_taps()) + tap;
    if (mask_.data != nullptr) mask_.set((plane * sizes_.num_pixels()) + pixel, grads.weight);
    if (offset_.data == nullptr) return;
    offset_.set((2 * plane * sizes_.num_pixels()) + pixel, grads.y);
    offset_.set((((2 * plane) + 1) * sizes_.num_pixels()) + pixel, grads.x);
  }

 private:
  ConvSizes sizes_;
  AnyArray offset_;
  AnyArray mask_;
};

DRIVEOPS_DECLARE_CPU_KERNELS(void deform_conv2d_cpu(Context& context, const DeformConvProblem& problem,
                                                    const TensorView& output);
                             void deform_conv2d_backward_cpu(Context& context, const DeformConvProblem& problem,
                                                             const TensorView& grad_output,
                                                             const DeformConvGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_cuda(Context& context, const DeformConvProblem& problem,
                                               const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void deform_conv2d_backward_cuda(Context& context, const DeformConvProblem& problem,
                                                        const TensorView& grad_output,
                                                        const DeformConvGradients& gradients);

}  // namespace driveops
