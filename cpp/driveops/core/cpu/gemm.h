// Single-threaded GEMM, for tiles that a kernel has just made and that are still in its cache. The CPU kernels do not
// use the framework's: torch.mm on such shapes can alone take longer than a whole fused deformable convolution, and
// torch promises no summation order across thread counts.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"

namespace driveops::DRIVEOPS_ISA {

// The leading dimension of a tile, in elements. It leaves a vector to spare, and puts the rows in different sets of
// the cache.
DRIVEOPS_INLINE int64_t tile_pitch(int64_t num_columns) { return (ceil_div(num_columns + 15, 16) | 1) * 16; }

// C += A B, as sums += left right, with M = rows, N = columns and K = depth. An element's summation order does not
// depend on where in the matrix it lies.
template <class Real>
struct Gemm {
  Real* sums;  // [rows, columns]
  int64_t sums_pitch;
  const Real* left;  // [rows, depth]
  int64_t left_row_stride;
  int64_t left_depth_stride;
  const Real* right;  // [depth, columns]. Each row is read in whole vectors, so past its end
  int64_t right_pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  void add() const;
};

// Rows of the micro-kernel's register tile.
inline constexpr int kGemmRows = 6;

// Accumulator vectors for each of those rows: three quarters of the registers in all.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kGemmVectors = 4;
#else
inline constexpr int kGemmVectors = 2;
#endif

}  // namespace driveops::DRIVEOPS_ISA
