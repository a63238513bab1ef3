#include <algorithm>

#include "driveops/core/cpu/product.h"
#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Summed in registers, from 0. That keeps a long sum's error down, and a panel of `right` in the second cache.
constexpr int64_t kMostDepth = 256;

// kVectors from `column` on, in all rows. The last vector has `count` lanes.
template <int kVectors, class Real>
[[gnu::noinline]] void add_panel(const Product<Real> product, int64_t column, Range depths, int count) {
  constexpr int kSize = kLanes<Real>;
  for (int64_t first = 0; first < product.rows; first += kProductRows) {
    const int64_t num_rows = std::min<int64_t>(kProductRows, product.rows - first);
    const Real* left[kProductRows];  // a short block repeats its last row
#pragma GCC unroll 6
    for (int row = 0; row < kProductRows; ++row) {
      left[row] = product.left + ((first + std::min<int64_t>(row, num_rows - 1)) * product.left_row_stride);
    }
    Vec<Real> sums[kProductRows][kVectors] = {};
    for (int64_t depth = depths.begin; depth < depths.end; ++depth) {
      const Real* right = product.right + (depth * product.right_pitch) + column;
      Vec<Real> factors[kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) factors[vector] = load(right + (vector * kSize));
#pragma GCC unroll 6
      for (int row = 0; row < kProductRows; ++row) {
        const Vec<Real> factor = broadcast(left[row][depth * product.left_depth_stride]);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] = multiply_add(factor, factors[vector], sums[row][vector]);
        }
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < kProductRows; ++row) {
      if (row >= num_rows) break;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* target = product.sums + ((first + row) * product.sums_pitch) + column + (vector * kSize);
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
template <int kVectors, class Real>
DRIVEOPS_INLINE void add_panels(const Product<Real>& product, int64_t column, Range depths) {
  constexpr int64_t kSize = kLanes<Real>;
  for (; product.columns - column > (kVectors - 1) * kSize; column += kVectors * kSize) {
    add_panel<kVectors>(product, column, depths, std::min(kSize, product.columns - column - ((kVectors - 1) * kSize)));
  }
  if constexpr (kVectors > 1) add_panels<kVectors / 2>(product, column, depths);
}

}  // namespace

template <class Real>
void Product<Real>::add() const {
  const Partition depths{depth, kMostDepth};
  for (int64_t part = 0; part < depths.count(); ++part) add_panels<kMostVectors>(*this, 0, depths[part]);
}

template struct Product<float>;
template struct Product<double>;

}  // namespace driveops::DRIVEOPS_ISA
