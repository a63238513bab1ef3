// The bilinear sampler, an engine that several operators share: each row of a result is a weighted sum of bilinear
// samples of channels-last maps.
//
// An operator supplies a locator, whose `at(SampleIndex)` gives a Sample: where it lies and what it weighs. The sampler
// computes the result and all gradients from that.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "driveops/camera/maps.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The result is [batch, queries, heads, channels], and each of its rows has levels times points samples.
struct SamplingShape {
  int64_t batch_size;
  int64_t num_queries;
  int64_t num_heads;
  int64_t num_levels;
  int64_t num_points;
  int64_t num_channels;

  [[nodiscard]] DRIVEOPS_INLINE int64_t num_rows() const { return batch_size * num_queries * num_heads; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t samples_per_row() const { return num_levels * num_points; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_samples() const { return num_rows() * samples_per_row(); }
};

struct SampleIndex {
  int64_t batch;
  int64_t query;
  int64_t head;
  int64_t level;
  int64_t point;
};

// In memory order, a map is [batch, pixels, heads, channels].
DRIVEOPS_HOST_INLINE Range levels_of(const Maps& maps, int map, const SamplingShape& shape) {
  return maps.count > 1 ? Range{map, map + 1} : Range{0, shape.num_levels};
}

// Where dense maps lie, as rows of channels.
struct MapRows {
  DRIVEOPS_HOST_INLINE MapRows(const Maps& maps, int64_t rows_per_pixel, int64_t num_channels)
      : dtype(maps.views[0].dtype), rows_per_pixel(rows_per_pixel), num_channels(num_channels), count(maps.count) {
    for (int map = 0; map < Maps::kMostCount; ++map) data[map] = maps.views[map].data;
  }

  [[nodiscard]] DRIVEOPS_INLINE void* of_level(int64_t level) const { return data[count > 1 ? level : 0]; }

  void* data[Maps::kMostCount];
  DType dtype;
  int64_t rows_per_pixel;
  int64_t num_channels;
  int count;
};

// Contiguous, or empty where one is not needed.
struct SamplingGradients {
  // `kClear` is a device's clear_tensor.
  template <auto kClear>
  void clear(Context& context) const {
    for (int map = 0; map < maps.count; ++map) kClear(context, maps.views[map]);
    kClear(context, weights);
    kClear(context, positions);
  }

  Maps maps;
  TensorView weights;    // [samples]
  TensorView positions;  // [samples, 2]: x and y, in the locator's unit
};

template <class Value>
struct SampleGrad {
  Value weight;
  Value x;
  Value y;
};

// The four corners of a bilinear sample and their weights, for one sample or a vector of them. Corner i lies on side i
// % 2 in x and i / 2 in y. One that is not inside counts as 0, and is never read.
template <class Value>
struct BilinearStencil {
  using Bits = std::conditional_t<std::is_arithmetic_v<Value>, int32_t, ConditionOf<Value>>;

  Bits inside;  // a bit per corner
  Value weight;
  Value fraction_x;
  Value fraction_y;
  Value scale_x;  // pixels per unit of the locator's positions
  Value scale_y;

  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> has(int corner) const { return (inside & (1 << corner)) != 0; }

  [[nodiscard]] DRIVEOPS_INLINE Value bilinear_weight(int corner) const {
    return (corner % 2 == 0 ? 1 - fraction_x : fraction_x) * (corner / 2 == 0 ? 1 - fraction_y : fraction_y);
  }

  // A corner of weight 0 matters only to the gradients, and adds not even an infinity to the value.
  [[nodiscard]] DRIVEOPS_INLINE ConditionOf<Value> contributes(int corner) const {
    return both(has(corner), bilinear_weight(corner) != 0);
  }

  // Of the weight and the position, from the dot product of the result's gradient with each corner, which may be
  // anything for one outside.
  [[nodiscard]] DRIVEOPS_INLINE SampleGrad<Value> gradients(const Value (&dots)[4]) const {
    Value kept[4];
    Value grad_weight{};
    DRIVEOPS_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      kept[corner] = has(corner) ? dots[corner] : Value{};
      grad_weight += bilinear_weight(corner) * (contributes(corner) ? dots[corner] : Value{});
    }
    return {grad_weight,
            weight * scale_x * (((kept[1] - kept[0]) * (1 - fraction_y)) + ((kept[3] - kept[2]) * fraction_y)),
            weight * scale_y * (((kept[2] - kept[0]) * (1 - fraction_x)) + ((kept[3] - kept[1]) * fraction_x))};
  }
};

template <class Real>
struct Sample : BilinearStencil<Real> {
  int64_t first;  // the row of corner 0 in its map, which may lie outside
  int64_t down;   // rows from a pixel to the one below

  // At (x, y) in pixels, on a map whose pixel (0, 0) is row `origin`. A position that is NaN, or a whole pixel or
  // more past the outermost centres, is outside, and has no gradient either. Sides are at most kMaxExactSide.
  DRIVEOPS_INLINE static Sample bilinear(Real x, Real y, Real weight, int32_t height, int32_t width, int64_t origin,
                                         int64_t rows_per_pixel, Real scale_x = 1, Real scale_y = 1) {
    const bool near = both(both(x > -1, x < static_cast<Real>(width)), both(y > -1, y < static_cast<Real>(height)));
    const Real kept_x = near ? x : 0;
    const Real kept_y = near ? y : 0;
    const Real left = round_down(kept_x);
    const Real top = round_down(kept_y);
    const auto column = static_cast<int32_t>(left);
    const auto row = static_cast<int32_t>(top);
    const int32_t columns = (column >= 0 ? 0b0101 : 0) | (column + 1 < width ? 0b1010 : 0);
    const int32_t rows = (row >= 0 ? 0b0011 : 0) | (row + 1 < height ? 0b1100 : 0);
    return {{near ? columns & rows : 0, near ? weight : 0, kept_x - left, kept_y - top, scale_x, scale_y},
            origin + (((int64_t{row} * width) + column) * rows_per_pixel),
            width * rows_per_pixel};
  }

  // In a map that is not valid, which only a GPU's kernel can meet. Its row and its gradients are NaN.
  DRIVEOPS_INLINE static Sample bad() { return {{0, NAN, NAN, NAN, 1, 1}, 0, 0}; }

  [[nodiscard]] DRIVEOPS_INLINE int64_t row(int corner, int64_t rows_per_pixel) const {
    return first + (corner / 2 * down) + (corner % 2 * rows_per_pixel);
  }
};

// Each map itself if it is contiguous, and otherwise a copy. `Dense` is a device's DenseTensor.
template <class Dense>
class DenseMaps {
 public:
  DenseMaps(Context& context, const Maps& maps) : maps_(maps) {
    for (int map = 0; map < maps.count; ++map) {
      maps_.views[map] = copies_[map].emplace(context, maps.views[map], maps.views[map].dtype).view();
    }
  }

  [[nodiscard]] MapRows rows(const SamplingShape& shape) const { return {maps_, shape.num_heads, shape.num_channels}; }

 private:
  std::optional<Dense> copies_[Maps::kMostCount];
  Maps maps_;
};

}  // namespace driveops
