// The grouped GEMMs of a tile with one tap of the weight. A vector holds channels or outputs of a group, or pixels
// where a group has too few of either. With bfloat16 products, both factors are first packed along the axis that
// their GEMM sums over.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/camera/deform_conv2d/conv_tiles.h"
#include "driveops/core/cpu/rows.h"

namespace driveops::DRIVEOPS_ISA {

template <class Real>
class TileGemm {
 public:
  TileGemm(const DeformConvProblem& problem, const ConvTiles& tiles)
      : sizes_(problem.sizes),
        columns_(tiles.layout(sizes_.num_channels, has_narrow_groups(sizes_))),
        outputs_(tiles.layout(sizes_.num_outputs, columns_.by_channel)),
        packs_(takes_bfloat16_products(problem)) {}

  [[nodiscard]] bool packs() const { return packs_; }

  // The three `pack` functions do nothing unless `packs()`. This one is for `add_to_outputs` and `add_to_columns`.
  void pack_channels(Real* tile, const TileLayout& layout, int64_t num_pixels) const {
    if constexpr (kHasBFloat16x2<Real>) {
      if (packs_) pack_columns(packed(tile), tile, layout.pitch, num_pixels, layout.num_channels);
    }
  }

  // For `add_to_weight` and `add_to_bias`.
  void pack_pixels(Real* target, const Real* tile, const TileLayout& layout, int64_t num_pixels) const {
    if constexpr (kHasBFloat16x2<Real>) {
      if (packs_) pack_rows(packed(target), tile, layout.pitch, num_pixels, layout.num_channels);
    }
  }

  void pack_weight(const Workers& workers, const TapMatrices<Real>& weight) const {
    if constexpr (kHasBFloat16x2<Real>) {
      workers.run(packs_ ? sizes_.num_taps() : 0, [&](int64_t tap, int) {
        pack_rows(packed(weight.of(tap, 0)), weight.of(tap, 0), weight.pitch(), weight.rows(), weight.pitch());
      });
    }
  }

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
        multiply({sums, weight.pitch(), columns + first, 1, columns_.pitch, own, outputs_.pitch, count, group_outputs,
                  num_pixels});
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
    const Real one = packs_ ? reinterpret<float>(0x3f803f80) : 1;  // two of bfloat16
    if (!outputs_.by_channel)
      return multiply({bias, 0, &one, 0, 0, outputs, outputs_.pitch, 1, outputs_.num_channels, num_pixels});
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

  // Packing would not repay in narrower groups or for fewer pixels, and must not join two groups' channels.
  static bool takes_bfloat16_products(const DeformConvProblem& problem) {
    const auto suits = [](int64_t size) { return size >= 32 && size % 2 == 0; };
    return kHasBFloat16x2<Real> && problem.half_products && problem.input.dtype == DType::kBFloat16 &&
           suits(problem.sizes.group_channels()) && suits(problem.sizes.group_outputs()) &&
           problem.sizes.num_pixels() >= 32 && has_fast_bfloat16_products();
  }

  static BFloat16x2* packed(const Real* matrix) { return reinterpret_cast<BFloat16x2*>(const_cast<Real*>(matrix)); }

  // `gemm.depth` is that before packing.
  void multiply(const Gemm<Real>& gemm) const {
    if constexpr (kHasBFloat16x2<Real>) {
      if (packs_) {
        return Gemm<Real, BFloat16x2>{
            gemm.sums,          gemm.sums_pitch,  packed(gemm.left), gemm.left_row_stride, gemm.left_depth_stride,
            packed(gemm.right), gemm.right_pitch, gemm.rows,         gemm.columns,         ceil_div(gemm.depth, 2)}
            .add();
      }
    }
    gemm.add();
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
      const Real* own_terms = terms + (group * (packs_ ? depth / 2 : depth) * from.channel_stride());
      const Real* factors = weight.of(tap, group);
      if (!to.by_channel) {
        multiply({own_sums, to.pitch, own_terms, from.pitch, 1, factors, weight.pitch(), num_pixels, width, depth});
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
  bool packs_;
};

}  // namespace driveops::DRIVEOPS_ISA
