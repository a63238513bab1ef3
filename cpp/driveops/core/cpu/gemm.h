// Single-threaded GEMM, for tiles that a kernel has just made and that are still in its cache. The CPU kernels do not
// use the framework's: torch.mm on such shapes can alone take longer than a whole fused deformable convolution, and
// torch promises no summation order across thread counts.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/bfloat16x2.h"

namespace driveops::DRIVEOPS_ISA {

// The leading dimension of a tile, in elements. It leaves a vector to spare, and puts the rows in different sets of
// the cache.
DRIVEOPS_INLINE int64_t tile_pitch(int64_t num_columns) { return (ceil_div(num_columns + 15, 16) | 1) * 16; }

// C += A B, as sums += left right, with M = rows, N = columns and K = depth. An element's summation order does not
// depend on where in the matrix it lies. A Factor is Real, or BFloat16x2 where `kHasBFloat16x2<Real>`.
template <class Real, class Factor = Real>
struct Gemm {
  Real* sums;  // [rows, columns]
  int64_t sums_pitch;
  const Factor* left;  // [rows, depth]
  int64_t left_row_stride;
  int64_t left_depth_stride;
  const Factor* right;  // [depth, columns]. Each row is read in whole vectors, so past its end
  int64_t right_pitch;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  void add() const;
};

// Rounds `source`, [rows, columns], and joins adjacent columns: [rows, columns / 2]. Both have the same `pitch`, and
// may be the same memory. Each row has a vector to spare.
void pack_columns(BFloat16x2* target, const float* source, int64_t pitch, int64_t rows, int64_t columns);

// The same for adjacent rows: [ceil(rows / 2), columns]. An odd last row is joined with zeros.
void pack_rows(BFloat16x2* target, const float* source, int64_t pitch, int64_t rows, int64_t columns);

// Rows of the micro-kernel's register tile.
inline constexpr int kGemmRows = 6;

// Accumulator vectors for each of those rows: three quarters of the registers in all.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kGemmVectors = 4;
#else
inline constexpr int kGemmVectors = 2;
#endif

}  // namespace driveops::DRIVEOPS_ISA
