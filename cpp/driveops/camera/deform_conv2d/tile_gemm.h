// The grouped GEMMs of a tile with one tap of the weight. A vector holds channels or outputs of a group, or pixels
// where a group has too few of either.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/deform_conv2d/conv_tiles.h"
#include "driveops/core/cpu/rows.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
class TileGemm {
 public:
  TileGemm(const ConvSizes& sizes, const ConvTiles& tiles)
      : sizes_(sizes),
        columns_(tiles.layout(sizes.num_channels, has_narrow_groups(sizes))),
        outputs_(tiles.layout(sizes.num_outputs, columns_.by_channel)) {}

  [[nodiscard]] const TileLayout& columns() const { return columns_; }
  [[nodiscard]] const TileLayout& outputs() const { return outputs_; }

  // `weight` has the outputs as its columns.
  void add_to_outputs(Real* outputs, const Real* columns, const TapMatrices<Real>& weight, int64_t tap,
                      int64_t num_pixels) const {
    add(outputs, outputs_, columns, columns_, weight, tap, num_pixels);
  }

  // `weight` has the channels as its columns.
  void add_to_columns(Real* columns, const Real* outputs, const TapMatrices<Real>& weight, int64_t tap,
                      int64_t num_pixels) const {
    add(columns, columns_, outputs, outputs_, weight, tap, num_pixels);
  }

  // To some rows of a `weight` that has the outputs as its columns.
  void add_to_weight(const TapMatrices<Real>& weight, int64_t tap, Range channels, const Real* columns,
                     const Real* outputs, int64_t num_pixels) const {
    const int64_t group_channels = sizes_.group_channels();
    const int64_t group_outputs = sizes_.group_outputs();
    int64_t group = channels.begin / group_channels;
    for (int64_t first = channels.begin; first < channels.end; first = ++group * group_channels) {
      const int64_t count = std::min(channels.end, (group + 1) * group_channels) - first;
      Real* sums = weight.of(tap, group) + ((first - (group * group_channels)) * weight.pitch());
      const Real* own = outputs + (group * group_outputs * outputs_.channel_stride());
      if (!columns_.by_channel) {
        Gemm<Real>{sums,           weight.pitch(), columns + first, 1,         columns_.pitch, own,
                   outputs_.pitch, count,          group_outputs,   num_pixels}
            .add();
        continue;
      }
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t output = 0; output < group_outputs; ++output)
          sums[(row * weight.pitch()) + output] +=
              dot(columns + ((first + row) * columns_.pitch), own + (output * outputs_.pitch), num_pixels);
      }
    }
  }

  void add_to_bias(Real* bias, const Real* outputs, int64_t num_pixels) const {
    constexpr Real kOne = 1;
    if (!outputs_.by_channel)
      return Gemm<Real>{bias, 0, &kOne, 0, 0, outputs, outputs_.pitch, 1, outputs_.num_channels, num_pixels}.add();
    for (int64_t output = 0; output < outputs_.num_channels; ++output) {
      Vec<Real> sum{};
      for_each_vector<Real>(num_pixels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        sum += load(outputs + (output * outputs_.pitch) + first, count);
      });
      bias[output] += reduce_sum(sum);
    }
  }

 private:
  static bool has_narrow_groups(const ConvSizes& sizes) {
    const int64_t fewer = std::min(sizes.group_channels(), sizes.group_outputs());
    const int64_t more = std::max(sizes.group_channels(), sizes.group_outputs());
    return in_range(fewer - 1, ceil_div(kLanes<Real>, 4)) &&
           sizes.num_pixels() >= std::min<int64_t>(more, kLanes<Real>);
  }

  DRIVEOPS_INLINE static Real dot(const Real* left, const Real* right, int64_t size) {
    Vec<Real> sum{};
    for_each_vector<Real>(size, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      sum = multiply_add(load(left + first, count), load(right + first, count), sum);
    });
    return reduce_sum(sum);
  }

  void add(Real* sums, const TileLayout& to, const Real* terms, const TileLayout& from, const TapMatrices<Real>& weight,
           int64_t tap, int64_t num_pixels) const {
    const int64_t width = to.num_channels / sizes_.num_groups;
    const int64_t depth = from.num_channels / sizes_.num_groups;
    for (int64_t group = 0; group < sizes_.num_groups; ++group) {
      Real* own_sums = sums + (group * width * to.channel_stride());
      const Real* own_terms = terms + (group * depth * from.channel_stride());
      const Real* factors = weight.of(tap, group);
      if (!to.by_channel) {
        Gemm<Real>{own_sums, to.pitch, own_terms, from.pitch, 1, factors, weight.pitch(), num_pixels, width, depth}
            .add();
        continue;
      }
      for (int64_t row = 0; row < width; ++row)
        add_rows(own_sums + (row * to.pitch), own_terms, from.pitch, factors + row, weight.pitch(), depth, num_pixels);
    }
  }

  // sums += factors[i] * terms[i] for each i below `depth`. A Gemm would repeat a single row six times.
  DRIVEOPS_INLINE static void add_rows(Real* sums, const Real* terms, int64_t pitch, const Real* factors,
                                       int64_t factor_stride, int64_t depth, int64_t size) {
    for_each_span<Real>(size, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      Vec<Real> own[kVectors] = {};
      for (int64_t index = 0; index < depth; ++index) {
        const Vec<Real> factor = broadcast(factors[index * factor_stride]);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector)
          own[vector] =
              multiply_add(factor, load(terms + (index * pitch) + first + (vector * kLanes<Real>), count), own[vector]);
      }
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* target = sums + first + (vector * kLanes<Real>);
        store(target, load(target, count) + own[vector], count);
      }
    });
  }

  ConvSizes sizes_;
  TileLayout columns_;
  TileLayout outputs_;
};

}  // namespace driveops::DRIVEOPS_ISA
