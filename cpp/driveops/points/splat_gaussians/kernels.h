// The kernels' declarations, and a Gaussian's arithmetic, which both devices share.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/splat_gaussians/loose_grid.h"
#include "driveops/points/splat_gaussians/splat_gaussians.h"

namespace driveops {

// The entries of a symmetric matrix are listed as xx, xy, xz, yy, yz, zz.
DRIVEOPS_INLINE constexpr int symmetric_entry(int row, int column) {
  return row + column + (row > 0 && column > 0 ? 1 : 0);
}

template <class Real>
struct Gaussian {
  // -d' precision d / 2, for d = point - mean.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value exponent(Value x, Value y, Value z) const {
    return (x * ((form[0] * x) + (form[1] * y) + (form[2] * z))) + (y * ((form[3] * y) + (form[4] * z))) +
           (z * (form[5] * z));
  }

  VoxelWindow window;  // within the grid
  int32_t index;       // in the whole batch
  Real mean[3];
  Real form[6];  // the exponent's coefficients
  Real opacity;
};

class Gaussians {
 public:
  DRIVEOPS_HOST_INLINE explicit Gaussians(const SplatInputs& inputs)
      : grid_(inputs.points, inputs.features.sizes[0]),
        means_(inputs.means),
        precisions_(inputs.precisions),
        opacities_(inputs.opacities),
        windows_(inputs.windows),
        count_(inputs.opacities.numel()),
        per_sample_(static_cast<int32_t>(count_ > 0 ? inputs.features.sizes[1] : 1)) {}

  [[nodiscard]] DRIVEOPS_INLINE const LooseGrid& grid() const { return grid_; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t count() const { return count_; }
  [[nodiscard]] DRIVEOPS_INLINE int32_t sample_of(int32_t index) const { return index / per_sample_; }

  [[nodiscard]] DRIVEOPS_INLINE VoxelWindow window(int32_t index) const {
    VoxelWindow window{};
    for (int axis = 0; axis < 3; ++axis) {
      const auto clipped = [&](int column) DRIVEOPS_INLINE_LAMBDA {
        const int64_t voxel = windows_.integer_at(sample_of(index), index % per_sample_, column);
        return static_cast<int32_t>(clamp_value<int64_t>(voxel, 0, grid_.side(axis)));
      };
      window.low[axis] = clipped(axis);
      window.high[axis] = clipped(axis + 3);
    }
    return window;
  }

  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE Gaussian<Real> at(int32_t index) const {
    const int32_t sample = sample_of(index);
    const int32_t own = index % per_sample_;
    Gaussian<Real> gaussian{window(index), index, {}, {}, opacities_.real_at<Real>(sample, own)};
    for (int row = 0; row < 3; ++row) {
      gaussian.mean[row] = means_.real_at<Real>(sample, own, row);
      for (int column = 0; column < 3; ++column)
        gaussian.form[symmetric_entry(row, column)] -= precisions_.real_at<Real>(sample, own, row, column) / 2;
    }
    return gaussian;
  }

 private:
  LooseGrid grid_;
  AnyTensor<3> means_;
  AnyTensor<4> precisions_;
  AnyTensor<2> opacities_;
  AnyTensor<3> windows_;
  int64_t count_;
  int32_t per_sample_;
};

// A voxel's product of 1 - alpha, from which any one factor can be taken out again, even a 0.
template <class Real>
struct Transmittance {
  DRIVEOPS_INLINE void include(Real alpha) {
    const Real factor = 1 - alpha;
    of_all_but_a_zero = factor == 0 ? of_all : of_all_but_a_zero * factor;
    of_all *= factor;
  }

  // The occupancy's derivative by an alpha that was included.
  [[nodiscard]] DRIVEOPS_INLINE Real without(Real alpha) const {
    const Real factor = 1 - alpha;
    return factor == 0 ? of_all_but_a_zero : of_all / factor;
  }

  Real of_all = 1;
  Real of_all_but_a_zero = 0;
};

// Sums over a Gaussian's voxels of a weight, times 1, d and d d'. The weight is the gradient of alpha times alpha
// over the opacity.
template <class Value>
struct Moments {
  static constexpr int kCount = 10;

  DRIVEOPS_INLINE void add(Value weight, Value x, Value y, Value z) {
    const Value terms[kCount] = {weight,         weight * x,     weight * y,     weight * z,     weight * x * x,
                                 weight * x * y, weight * x * z, weight * y * y, weight * y * z, weight * z * z};
    DRIVEOPS_UNROLL(10)
    for (int moment = 0; moment < kCount; ++moment) sums[moment] += terms[moment];
  }

  Value sums[kCount] = {};
};

// Writes the gradients that are needed. A Gaussian without voxels gets zeros, whatever it holds.
class GaussianGradients {
 public:
  DRIVEOPS_HOST_INLINE GaussianGradients(const SplatGradients& gradients, int64_t num_channels)
      : features_(gradients.features),
        means_(gradients.means),
        precisions_(gradients.precisions),
        opacities_(gradients.opacities),
        num_channels_(num_channels) {}

  [[nodiscard]] DRIVEOPS_INLINE bool needs_features() const { return features_.data != nullptr; }
  [[nodiscard]] DRIVEOPS_INLINE bool needs_moments() const {
    return means_.data != nullptr || precisions_.data != nullptr || opacities_.data != nullptr;
  }

  // `sum` is that of the upstream gradient times alpha over the opacity.
  template <class Real>
  DRIVEOPS_INLINE void set_feature(const Gaussian<Real>& gaussian, int64_t channel, Real sum) const {
    set(features_, gaussian, num_channels_, channel, gaussian.opacity * sum);
  }

  template <class Real>
  DRIVEOPS_INLINE void set_others(const Gaussian<Real>& gaussian, const Moments<Real>& moments) const {
    set(opacities_, gaussian, 1, 0, moments.sums[0]);
    for (int row = 0; row < 3; ++row) {
      Real slope = 0;
      for (int column = 0; column < 3; ++column) {
        const int entry = symmetric_entry(row, column);
        slope -= gaussian.form[entry] * (row == column ? 2 : 1) * moments.sums[1 + column];
        set(precisions_, gaussian, 9, (3 * row) + column, gaussian.opacity * moments.sums[4 + entry] / -2);
      }
      set(means_, gaussian, 3, row, gaussian.opacity * slope);
    }
  }

 private:
  template <class Real>
  DRIVEOPS_INLINE static void set(const AnyArray& target, const Gaussian<Real>& gaussian, int64_t width, int64_t column,
                                  Real value) {
    if (target.data != nullptr) target.set((gaussian.index * width) + column, gaussian.window.is_empty() ? 0 : value);
  }

  AnyArray features_;
  AnyArray means_;
  AnyArray precisions_;
  AnyArray opacities_;
  int64_t num_channels_;
};

DRIVEOPS_DECLARE_CPU_KERNELS(void splat_gaussians_cpu(Context& context, const SplatInputs& inputs,
                                                      const TensorView& output);
                             void splat_gaussians_backward_cpu(Context& context, const SplatInputs& inputs,
                                                               const TensorView& grad_output,
                                                               const SplatGradients& gradients);)

DRIVEOPS_CUDA_LAUNCHER void splat_gaussians_cuda(Context& context, const SplatInputs& inputs, const TensorView& output);
DRIVEOPS_CUDA_LAUNCHER void splat_gaussians_backward_cuda(Context& context, const SplatInputs& inputs,
                                                          const TensorView& grad_output,
                                                          const SplatGradients& gradients);

}  // namespace driveops
