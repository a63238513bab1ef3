// The kernels' arguments, and the geometry that both devices share.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/cuda_library.h"
#include "driveops/core/isa.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Up to here, float32 holds every cell's number.
inline constexpr int64_t kMaxHeatmapSide = int64_t{1} << 24;

// One Gaussian. Its numbers are whole, and are held as doubles so that no sum of them overflows.
struct Peak {
  // The part of `cells` that is within the radius of `center`, along one axis.
  [[nodiscard]] DRIVEOPS_INLINE Range window(double center, Range cells) const {
    const auto clipped = [&](double cell) DRIVEOPS_INLINE_LAMBDA {
      return static_cast<int64_t>(clamp_value(cell, static_cast<double>(cells.begin), static_cast<double>(cells.end)));
    };
    return {clipped(center - radius), clipped(center + radius + 1)};
  }

  // The exponent at a squared distance of 1, which is -1 / (2 sigma^2).
  [[nodiscard]] DRIVEOPS_INLINE double falloff() const {
    const double side = (2 * radius) + 1;
    return -18 / (side * side);
  }

  double column;
  double row;
  double radius;
};

struct Peaks {
  DRIVEOPS_HOST_INLINE Peaks(const TensorView& cells, const TensorView& radii, const TensorView& labels)
      : cells(cells), radii(radii), labels(labels), count(labels.sizes[1]) {}

  [[nodiscard]] DRIVEOPS_INLINE bool is_drawn_in(int64_t label, int64_t sample, int64_t index) const {
    return labels.integer_at(sample, index) == label && radii.integer_at(sample, index) >= 0;
  }

  [[nodiscard]] DRIVEOPS_INLINE Peak at(int64_t sample, int64_t index) const {
    return {static_cast<double>(cells.integer_at(sample, index, 0)),
            static_cast<double>(cells.integer_at(sample, index, 1)),
            static_cast<double>(radii.integer_at(sample, index))};
  }

  AnyTensor<3> cells;
  AnyTensor<2> radii;
  AnyTensor<2> labels;
  int64_t count;  // per sample
};

// These write all of `heatmaps`, [B, C, H, W], which is contiguous, not empty, and of any floating-point type.
// They compute in float64 and round once, which gives the bits of the NumPy code that detectors were trained with.
DRIVEOPS_DECLARE_CPU_KERNELS(void draw_heatmaps_cpu(Context& context, const Peaks& peaks, const TensorView& heatmaps);)

DRIVEOPS_CUDA_LAUNCHER void draw_heatmaps_cuda(Context& context, const Peaks& peaks, const TensorView& heatmaps);

}  // namespace driveops
