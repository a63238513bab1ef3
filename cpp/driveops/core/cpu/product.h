// Matrix products on the calling thread, for tiles that a kernel has just made and that are still in its cache.
#pragma once

#include <cstdint>

#include "driveops/core/arithmetic.h"

namespace driveops::DRIVEOPS_ISA {

// Elements from one row of a tile to the next. It leaves a vector to spare, and puts the rows in different sets of
// the cache.
DRIVEOPS_INLINE int64_t tile_pitch(int64_t num_columns) { return (ceil_div(num_columns + 15, 16) | 1) * 16; }

// sums += left right. An element's sum has one order, wherever in the matrix it lies.
template <class Real>
struct Product {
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

// Rows are multiplied this many at a time.
inline constexpr int kProductRows = 6;

// Of sums for each of those rows: three quarters of the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kMostVectors = 4;
#else
inline constexpr int kMostVectors = 2;
#endif

}  // namespace driveops::DRIVEOPS_ISA
