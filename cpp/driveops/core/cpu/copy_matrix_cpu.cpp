// Strided matrix copy: vectorized along rows, or a blocked transpose in registers where the dense axes differ.
#include <algorithm>
#include <cstring>
#include <utility>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// In elements. A tile reads more streams at once than the hardware prefetcher follows.
constexpr int64_t kPrefetchDistance = 128;

// Source strides are (1, source_stride) and target strides (target_stride, 1).
template <class Target, class Source>
DRIVEOPS_INLINE void transpose_tile(Target* target, int64_t target_stride, const Source* source,
                                    int64_t source_stride) {
  constexpr int kSide = kLanes<Source>;
  Vec<Source> tile[kSide];
#pragma GCC unroll 16
  for (int column = 0; column < kSide; ++column) {
    prefetch(source + (column * source_stride) + kPrefetchDistance);
    tile[column] = load(source + (column * source_stride));
  }
  transpose(tile);
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) {
    if (target_stride > kPrefetchDistance) prefetch(target + (row * target_stride) + kPrefetchDistance);
    store(target + (row * target_stride), tile[row]);
  }
}

// A matrix with both sides at least a vector long. Its last tiles overlap their neighbours. They follow the lines
// that lie further apart, which are then long runs to the memory.
template <class Target, class Source>
void transpose_tiles(Target* target, int64_t target_stride, const Source* source, int64_t source_stride, int64_t rows,
                     int64_t columns) {
  constexpr int64_t kSide = kLanes<Source>;
  const bool follows_source = source_stride > target_stride;
  const int64_t num_lines = follows_source ? columns : rows;
  const int64_t length = follows_source ? rows : columns;
  for (int64_t next_line = 0; next_line < num_lines; next_line += kSide) {
    const int64_t line = std::min(next_line, num_lines - kSide);
    for (int64_t next_offset = 0; next_offset < length; next_offset += kSide) {
      const int64_t offset = std::min(next_offset, length - kSide);
      const int64_t row = follows_source ? offset : line;
      const int64_t column = follows_source ? line : offset;
      transpose_tile(target + (row * target_stride) + column, target_stride, source + (column * source_stride) + row,
                     source_stride);
    }
  }
}

template <class Target, class Source>
void copy_typed(const MatrixView& to, const MatrixView& from, int64_t rows, int64_t columns) {
  auto* target = static_cast<Target*>(to.data);
  const auto* source = static_cast<const Source*>(from.data);
  if constexpr (kLanes<Target> == kLanes<Source>) {
    if (to.column_stride == 1 && from.column_stride <= 1) {
      for (int64_t row = 0; row < rows; ++row) {
        Target* target_row = target + (row * to.row_stride);
        const Source* source_row = source + (row * from.row_stride);
        const bool repeated = from.column_stride == 0;  // as in the gradient of a sum
        for_each_vector<Source>(columns, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
          store(target_row + first, repeated ? broadcast(widen(*source_row)) : load(source_row + first, count), count);
        });
      }
      return;
    }
    if (to.column_stride == 1 && from.row_stride == 1 && std::min(rows, columns) >= kLanes<Source>) {
      transpose_tiles(target, to.row_stride, source, from.column_stride, rows, columns);
      return;
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto value = widen(source[(row * from.row_stride) + (column * from.column_stride)]);
      target[(row * to.row_stride) + (column * to.column_stride)] = narrow<Target>(static_cast<RealOf<Target>>(value));
    }
  }
}

}  // namespace

void copy_matrix(MatrixView target, MatrixView source, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  // The columns are to be the target's dense axis.
  if (columns == 1 || (rows > 1 && target.row_stride < target.column_stride)) {
    std::swap(rows, columns);
    std::swap(target.row_stride, target.column_stride);
    std::swap(source.row_stride, source.column_stride);
  }
  // A copy within one type changes no bit, so indices travel as floating-point numbers of their size.
  if (target.dtype == DType::kInt32) target.dtype = source.dtype = DType::kFloat32;
  if (target.dtype == DType::kInt64) target.dtype = source.dtype = DType::kFloat64;
  dispatch_floating(target.dtype, [&]<class Target>() {
    dispatch_floating(source.dtype, [&]<class Source>() { copy_typed<Target, Source>(target, source, rows, columns); });
  });
}

void clear_matrix(MatrixView target, int64_t rows, int64_t columns) {
  if ((target.column_stride == 1 && target.row_stride == columns) && rows * columns > 0) {
    std::memset(target.data, 0, rows * columns * dtype_bytes(target.dtype));
    return;
  }
  constexpr float kZero = 0;
  copy_matrix(target, {&kZero, 0, 0}, rows, columns);
}

}  // namespace driveops::DRIVEOPS_ISA
