// Register-blocked GEMM without packing: a micro-kernel accumulates kGemmRows rows of a panel of columns.
#include <algorithm>
#include <type_traits>

#include "driveops/core/cpu/gemm.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// The K block, which is summed in registers from 0. That keeps a long sum's error down, and a panel of `right` in L2.
constexpr int64_t kMaxDepth = 256;

// kVectors from `column` on, in all rows. The last vector has `count` lanes.
template <int kVectors, class Real, class Factor>
[[gnu::noinline]] void add_panel(const Gemm<Real, Factor> gemm, int64_t column, Range depths, int count) {
  constexpr int kSize = kLanes<Real>;
  // A narrow panel needs more sums to hide the longer latency of bfloat16 products.
  constexpr int kRows = std::is_same_v<Factor, BFloat16x2> && kVectors < kGemmVectors ? 8 : kGemmRows;
  for (int64_t first = 0; first < gemm.rows; first += kRows) {
    const int64_t num_rows = std::min<int64_t>(kRows, gemm.rows - first);
    const Factor* left[kRows];  // a short block repeats its last row
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      left[row] = gemm.left + ((first + std::min<int64_t>(row, num_rows - 1)) * gemm.left_row_stride);
    }
    Vec<Real> sums[kRows][kVectors] = {};
    for (int64_t depth = depths.begin; depth < depths.end; ++depth) {
      const Factor* right = gemm.right + (depth * gemm.right_pitch) + column;
      decltype(load(right)) factors[kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) factors[vector] = load(right + (vector * kSize));
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const auto factor = broadcast(left[row][depth * gemm.left_depth_stride]);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] = multiply_add(factor, factors[vector], sums[row][vector]);
        }
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      if (row >= num_rows) break;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* target = gemm.sums + ((first + row) * gemm.sums_pitch) + column + (vector * kSize);
        if (vector + 1 < kVectors || count == kSize) {
          store(target, load(target) + sums[row][vector]);
        } else {
          store(target, load(target, count) + sums[row][vector], count);
        }
      }
    }
  }
}

// Covers the columns from `column` on, with panels of kVectors and then with narrower ones.
template <int kVectors, class Real, class Factor>
DRIVEOPS_INLINE void add_panels(const Gemm<Real, Factor>& gemm, int64_t column, Range depths) {
  constexpr int64_t kSize = kLanes<Real>;
  for (; gemm.columns - column > (kVectors - 1) * kSize; column += kVectors * kSize) {
    add_panel<kVectors>(gemm, column, depths, std::min(kSize, gemm.columns - column - ((kVectors - 1) * kSize)));
  }
  if constexpr (kVectors > 1) add_panels<kVectors / 2>(gemm, column, depths);
}

}  // namespace

template <class Real, class Factor>
void Gemm<Real, Factor>::add() const {
  const Partition depths{depth, kMaxDepth};
  for (int64_t part = 0; part < depths.count(); ++part) add_panels<kGemmVectors>(*this, 0, depths[part]);
}

template struct Gemm<float>;
template struct Gemm<double>;

#ifdef __AVX512F__
template struct Gemm<float, BFloat16x2>;

void pack_columns(BFloat16x2* target, const float* source, int64_t pitch, int64_t rows, int64_t columns) {
  constexpr int64_t kSize = kLanes<float>;
  for (int64_t row = 0; row < rows; ++row, target += pitch, source += pitch) {
    for (int64_t first = 0; first < columns; first += 2 * kSize)
      store(target + (first / 2), round_to_bfloat16x2(load(source + first), load(source + first + kSize)));
  }
}

void pack_rows(BFloat16x2* target, const float* source, int64_t pitch, int64_t rows, int64_t columns) {
  constexpr int kSize = kLanes<float>;
  for (int64_t row = 0; row < rows; row += 2, target += pitch, source += 2 * pitch) {
    for (int64_t first = 0; first < columns; first += kSize) {
      const Vec<float> upper = load(source + first);
      const Vec<float> lower = row + 1 < rows ? load(source + pitch + first) : Vec<float>{};
      store(target + first, round_to_bfloat16x2(shuffle<Interleave<0, kSize>>(upper, lower),
                                                shuffle<Interleave<1, kSize>>(upper, lower)));
    }
  }
}
#endif

}  // namespace driveops::DRIVEOPS_ISA
