// Products that skip zeros. About half of the features that follow a ReLU are 0, so a kernel that visits only the rest
// beats a dense one at its peak, although it loads a vector for every multiply-add.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/tensor_view.h"

namespace driveops::DRIVEOPS_ISA {

// It takes a quick movemask, and as many loads as multiply-adds in a cycle.
template <class Real>
inline constexpr bool kCanSkipZeros = std::is_same_v<Real, float> && kVectorBytes >= 32;

inline constexpr int kMaskBits = 64;
inline constexpr int kSkippingChannels = 32;  // the features have a multiple of these
inline constexpr int kSkippingVectors = 8;    // of a strip: independent sums, which hide a multiply-add's latency

// A strip of half the width takes two rows of factors at once, and skips only where both are 0.
template <int kVectors>
inline constexpr int kSkippingRows = kSkippingVectors / kVectors;

// From a sample of the rows of contiguous `features` [N, C], for a product with `num_columns` columns. A kernel that
// has more to prepare asks for `extra_percent` more zeros.
template <class Real>
bool pays_to_skip_zeros(const TensorView& features, int64_t num_columns, int extra_percent = 0) {
  constexpr int64_t kSampleRows = 32;
  constexpr int64_t kStripWidth = int64_t{kSkippingVectors} * kLanes<Real>;
  const int64_t num_channels = features.sizes[1];
  if (!kCanSkipZeros<Real> || num_channels % kSkippingChannels != 0 || num_columns < kStripWidth / 2) return false;
  const int64_t num_rows = std::min(features.sizes[0], kSampleRows);
  int64_t num_zeros = 0;
  for (int64_t sample = 0; sample < num_rows; ++sample) {
    const Real* row = features.as<Real>() + (features.sizes[0] * sample / num_rows * num_channels);
    for (int64_t channel = 0; channel < num_channels; ++channel) num_zeros += static_cast<int>(row[channel] == 0);
  }
  const int64_t min_percent = (num_columns < kStripWidth ? 40 : 25) + extra_percent;
  return 100 * num_zeros > min_percent * num_rows * num_channels;
}

// Finds out whether the other operand has an infinity or NaN. Its product with 0 is NaN, so then nothing is skipped.
template <int kVectors>
struct FiniteCheck {
  Vec<float> sums[kVectors] = {};  // one that overflows only costs time

  [[nodiscard]] DRIVEOPS_INLINE bool passes() const {
    Vec<float> total{};
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector) total += sums[vector];
    return movemask(total * 0 != 0) == 0;
  }
};

// With AVX2 the loop is bound by the ports that load vectors, so a lone factor goes through a general register.
template <int kRows>
DRIVEOPS_INLINE Vec<float> broadcast_factor(float factor) {
  if constexpr (kRows > 1 || kVectorBytes != 32) return broadcast(factor);
  auto bits = reinterpret<int32_t>(factor);  // NOLINT(misc-const-correctness): the asm writes it
  asm("" : "+r"(bits));
  return reinterpret<Vec<float>>(Ints<float>{} + bits);
}

// The register tile.
template <int kVectors>
struct MaskedProducts {
  static constexpr int kRows = kSkippingRows<kVectors>;
  static constexpr int64_t kWidth = int64_t{kVectors} * kLanes<float>;

  Vec<float> sums[kRows][kVectors] = {};

  // sums[r] += factors(r, i) * strip[i] for each bit i of `mask`, in ascending order. `strip` is [kMaskBits, kWidth].
  template <class Factors>
  DRIVEOPS_INLINE void add(uint64_t mask, const Factors& factors, const float* strip) {
#pragma GCC unroll 1
    for (; mask != 0; mask &= mask - 1) {
      const int64_t index = __builtin_ctzll(mask);
      Vec<float> factor[kRows];
#pragma GCC unroll 2
      for (int row = 0; row < kRows; ++row) factor[row] = broadcast_factor<kRows>(factors(row, index));
      const float* values = strip + (index * kWidth);
      asm("" : "+r"(values));  // an indexed address would cost Intel's cores a second micro-operation
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector) {
        Vec<float> value = load(values + (vector * kLanes<float>));  // NOLINT(misc-const-correctness): as above
#ifdef __AVX2__
        if constexpr (kRows > 1) asm("" : "+v"(value));  // or it is loaded again for each row
#endif
#pragma GCC unroll 2
        for (int row = 0; row < kRows; ++row) sums[row][vector] = multiply_add(factor[row], value, sums[row][vector]);
      }
    }
  }

  DRIVEOPS_INLINE void add_row_to(int row, float* target) const {
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector, target += kLanes<float>)
      store(target, load(target) + sums[row][vector]);
  }
};

}  // namespace driveops::DRIVEOPS_ISA
