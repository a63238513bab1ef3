// Max pooling over bins of bilinear samples, an engine that border_align and RoI align share: each element of a result
// [lists, channels, bins] is the maximum of a bin's edge-clamped samples. An operator supplies a locator, whose
// `at(list, bin)` gives a SampleBin. A list is the bins of one RoI or image.
//
// A sample more than a pixel past the outermost centres counts as 0, a bin without samples gives 0, and NaN beats any
// number. `argmax`, int32, is the index in the bin of the first maximal sample, for the backward pass.
#pragma once

#include <cstdint>

#include "driveops/camera/interpolation.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// Sample i lies at origin + (first + i) * step, in pixels.
struct SampleLine {
  double origin;
  double step;
  double first;
  int32_t count;

  // It is double until it is rounded once.
  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE EdgeClampedTap<Real> tap(int32_t index, int64_t size) const {
    return edge_clamped_tap(static_cast<Real>(origin + ((first + index) * step)), size);
  }
};

// Samples are numbered row by row, and there are under 2^31. Those of one list share their image.
struct SampleBin {
  static constexpr int64_t kBadImage = -1;  // only on CUDA, where the result is then NaN; it has no samples

  int64_t image;
  int64_t first_channel;  // of the map, for channel 0 of the result
  SampleLine x;
  SampleLine y;

  // None lies on a map without pixels.
  [[nodiscard]] DRIVEOPS_INLINE int32_t num_samples(const TensorView& map) const {
    return map.sizes[2] > 0 && map.sizes[3] > 0 ? x.count * y.count : 0;
  }
};

// Exact between equal pixels, so that rounding does not decide the argmax on a flat part of the map.
template <class Value, class Real>
DRIVEOPS_INLINE Value exact_lerp(Value first, Value second, Real fraction) {
  return first == second ? first : (first * (1 - fraction)) + (second * fraction);
}

// Corner i lies on side i % 2 in x and i / 2 in y.
template <class Real>
struct BinSample {
  DRIVEOPS_INLINE BinSample(const SampleBin& bin, int32_t column, int32_t row, const TensorView& map)
      : x(bin.x.tap<Real>(column, map.sizes[3])), y(bin.y.tap<Real>(row, map.sizes[2])) {}

  [[nodiscard]] DRIVEOPS_INLINE bool is_on_map() const { return x.inside && y.inside; }

  [[nodiscard]] DRIVEOPS_INLINE int64_t offset(int corner, const TensorView& map) const {
    return (static_cast<int32_t>(corner / 2 == 0 ? y.lower : y.upper) * map.strides[2]) +
           (static_cast<int32_t>(corner % 2 == 0 ? x.lower : x.upper) * map.strides[3]);
  }

  [[nodiscard]] DRIVEOPS_INLINE Real bilinear_weight(int corner) const {
    return (corner % 2 == 0 ? 1 - x.fraction : x.fraction) * (corner / 2 == 0 ? 1 - y.fraction : y.fraction);
  }

  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value interpolate(const Value (&corners)[4]) const {
    return exact_lerp(exact_lerp(corners[0], corners[1], x.fraction), exact_lerp(corners[2], corners[3], x.fraction),
                      y.fraction);
  }

  EdgeClampedTap<Real> x;
  EdgeClampedTap<Real> y;
};

// Forward, the map is read and the other two are written; backward, it is the reverse.
struct BinMaxPoolProblem {
  TensorView map;     // [B, any channels, H, W]: the input, or its gradient, which is dense
  TensorView maxima;  // [lists, channels, ...]: the result, or its gradient
  TensorView argmax;  // with the same sizes
};

}  // namespace driveops
