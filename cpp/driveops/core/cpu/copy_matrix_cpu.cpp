// Strided matrix copy: vectorized along rows, or a blocked transpose in registers where the dense axes differ.
#include <algorithm>
#include <cstring>
#include <utility>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// In elements. A tile reads more streams at once than the hardware prefetcher follows.
constexpr int64_t kPrefetchDistance = 128;

constexpr int64_t kBlockBytes = 16384;
constexpr int kMaxLanes = 16;
constexpr int64_t kMinRunBytes = 256;  // shorter runs of non-temporal stores are up to three times slower
constexpr float kZero = 0;

// Half elements that keep their type are moved as they are, and so more of them at once.
template <class Target, class Source>
constexpr bool kMovesBits = std::is_same_v<Target, Source> && sizeof(Source) == 2;

// Source strides are (1, source_stride) and target strides (target_stride, 1).
template <int kSide, class Target, class Source>
DRIVEOPS_INLINE void transpose_tile(Target* target, int64_t target_stride, const Source* source,
                                    int64_t source_stride) {
  constexpr bool kIsBits = kMovesBits<Target, Source> && kSide >= 8;
  std::conditional_t<kIsBits, VectorOf<uint16_t, kSide>, Vec<Source>> tile[kSide];
#pragma GCC unroll 16
  for (int column = 0; column < kSide; ++column) {
    const Source* line = source + (column * source_stride);
    prefetch(line + kPrefetchDistance);
    if constexpr (kIsBits) std::memcpy(&tile[column], line, sizeof(tile[0]));
    if constexpr (!kIsBits) tile[column] = load(line);
  }
  transpose(tile);
#pragma GCC unroll 16
  for (int row = 0; row < kSide; ++row) {
    Target* line = target + (row * target_stride);
    if (target_stride > kPrefetchDistance) prefetch(line + kPrefetchDistance);
    if constexpr (kIsBits) std::memcpy(static_cast<void*>(line), &tile[row], sizeof(tile[0]));
    if constexpr (!kIsBits) store(line, tile[row]);
  }
}

// A matrix with both sides at least a vector long. Its last tiles overlap their neighbours. They follow the lines
// that lie further apart, which are then long runs to the memory.
template <int kSide, class Target, class Source>
void transpose_tiles(Target* target, int64_t target_stride, const Source* source, int64_t source_stride, int64_t rows,
                     int64_t columns) {
  const bool follows_source = source_stride > target_stride;
  const int64_t num_lines = follows_source ? columns : rows;
  const int64_t length = follows_source ? rows : columns;
  for (int64_t next_line = 0; next_line < num_lines; next_line += kSide) {
    const int64_t line = std::min(next_line, num_lines - kSide);
    for (int64_t next_offset = 0; next_offset < length; next_offset += kSide) {
      const int64_t offset = std::min(next_offset, length - kSide);
      const int64_t row = follows_source ? offset : line;
      const int64_t column = follows_source ? line : offset;
      transpose_tile<kSide>(target + (row * target_stride) + column, target_stride,
                            source + (column * source_stride) + row, source_stride);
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
      constexpr int kWidest = kMovesBits<Target, Source> ? std::min(kVectorBytes / 2, kMaxLanes) : kLanes<Source>;
      const auto tiles = std::min(rows, columns) >= kWidest ? transpose_tiles<kWidest, Target, Source>
                                                            : transpose_tiles<kLanes<Source>, Target, Source>;
      tiles(target, to.row_stride, source, from.column_stride, rows, columns);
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

// Makes the columns the target's dense axis.
void orient(MatrixView& target, MatrixView& source, int64_t& rows, int64_t& columns) {
  if (columns == 1 || (rows > 1 && target.row_stride < target.column_stride)) {
    std::swap(rows, columns);
    std::swap(target.row_stride, target.column_stride);
    std::swap(source.row_stride, source.column_stride);
  }
}

bool is_worth_streaming(const MatrixView& target, int64_t columns) {
  return kHasStreamingStores && target.column_stride == 1 &&
         (target.row_stride == columns || columns * dtype_bytes(target.dtype) >= kMinRunBytes);
}

// An inlined memcpy of an even number of bytes, in pieces of which the last overlaps the one before.
template <int kPiece = kVectorBytes>
DRIVEOPS_INLINE void copy_bytes(char* target, const char* source, int64_t bytes) {
  if constexpr (kPiece > 2) {
    if (bytes < kPiece) return copy_bytes<kPiece / 2>(target, source, bytes);
  }
  std::memcpy(target, source, kPiece);
  for (int64_t first = kPiece; kPiece == kVectorBytes && first + kPiece < bytes; first += kPiece)
    std::memcpy(target + first, source + first, kPiece);
  std::memcpy(target + bytes - kPiece, source + bytes - kPiece, kPiece);
}

MatrixView part_from(MatrixView matrix, int64_t row, int64_t column) {
  const int64_t offset = (row * matrix.row_stride) + (column * matrix.column_stride);
  matrix.data = static_cast<char*>(matrix.data) + (offset * dtype_bytes(matrix.dtype));
  return matrix;
}

// Calls `write(target, offset, bytes)` for the contiguous runs of a matrix with dense rows. `offset` counts the bytes
// of the runs before.
template <class Write>
DRIVEOPS_INLINE void for_each_run(const MatrixView& matrix, int64_t rows, int64_t columns, const Write& write) {
  const int64_t element_bytes = dtype_bytes(matrix.dtype);
  if (matrix.row_stride == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    write(static_cast<char*>(matrix.data) + (row * matrix.row_stride * element_bytes), row * columns * element_bytes,
          columns * element_bytes);
  }
}

}  // namespace

void copy_matrix(MatrixView target, MatrixView source, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  orient(target, source, rows, columns);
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
  copy_matrix(target, {&kZero, 0, 0}, rows, columns);
}

// A block at a time is converted or transposed into a buffer in the L1 cache, and streamed from there.
void stream_matrix(MatrixView target, MatrixView source, int64_t rows, int64_t columns) {
  if (rows == 0 || columns == 0) return;
  orient(target, source, rows, columns);
  if (!is_worth_streaming(target, columns)) return copy_matrix(target, source, rows, columns);
  alignas(kCacheLineBytes) char buffer[kBlockBytes];
  const int64_t block_size = kBlockBytes / dtype_bytes(target.dtype);
  const int64_t source_bytes = dtype_bytes(source.dtype);
  const int64_t side = source.column_stride > 1 ? kMaxLanes : 1;
  // A block is long along the lines that lie further apart.
  const bool follows_source = side > 1 && source.column_stride > target.row_stride;
  const int64_t short_run = kMinRunBytes / dtype_bytes(target.dtype);
  const Partition across{columns,
                         follows_source && columns >= 2 * short_run ? short_run : std::min(columns, block_size / side)};
  const Partition down{rows, block_size / across.step / side * side};
  for (int64_t block = 0; block < down.count() * across.count(); ++block) {
    const Range row = down[block % down.count()];
    const Range column = across[block / down.count()];
    if (!follows_source && side > 1 && source.row_stride == 1) {
      // The blocks of these columns take a little of each source line. Each prefetches some of the next lines whole.
      const auto* next = static_cast<const char*>(part_from(source, 0, column.end).data);
      for (int64_t line = row.begin * across.step / rows; line < row.end * across.step / rows; ++line)
        prefetch_row(next + (line * source.column_stride * source_bytes), rows * source_bytes);
    }
    // A last block reaches back, since a sliver would be transposed element by element.
    const int64_t first_row = std::max<int64_t>(std::min(row.begin, rows - side), 0);
    const int64_t first_column = std::max<int64_t>(std::min(column.begin, columns - side), 0);
    const int64_t height = row.end - first_row;
    const int64_t width = column.end - first_column;
    copy_matrix({buffer, target.dtype, width, 1}, part_from(source, first_row, first_column), height, width);
    for_each_run(part_from(target, first_row, first_column), height, width,
                 [&](char* to, int64_t offset, int64_t bytes) { stream_bytes(to, buffer + offset, bytes); });
  }
  finish_streaming();
}

void stream_zero_matrix(MatrixView target, int64_t rows, int64_t columns) {
  MatrixView zero(&kZero, 0, 0);
  orient(target, zero, rows, columns);
  if (!is_worth_streaming(target, columns)) return clear_matrix(target, rows, columns);
  for_each_run(target, rows, columns, [](char* to, int64_t, int64_t bytes) { stream_zeros(to, bytes); });
  finish_streaming();
}

void clear_bytes(char* target, int64_t bytes, bool streams) {
  if (streams) {
    stream_zeros(target, bytes);
    finish_streaming();
  } else {
    std::memset(target, 0, bytes);
  }
}

void gather_rows(char* target, const char* const* sources, int64_t count, int64_t row_bytes, bool streams) {
  constexpr int64_t kLookahead = 16;
  constexpr int64_t kJoinedBytes = 2048;
  // Calls `write(row, source)` for these rows.
  const auto for_each_row = [&](Range rows, const auto& write) DRIVEOPS_INLINE_LAMBDA {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (const char* upcoming = sources[std::min(row + kLookahead, count - 1)]) prefetch_row(upcoming, row_bytes);
      write(row, sources[row]);
    }
  };
  if (streams && (row_bytes % kCacheLineBytes == 0 || row_bytes > kJoinedBytes)) {
    for_each_row({0, count}, [&](int64_t row, const char* source) DRIVEOPS_INLINE_LAMBDA {
      char* to = target + (row * row_bytes);
      source == nullptr ? stream_zeros(to, row_bytes) : stream_bytes(to, source, row_bytes);
    });
  } else {
    // Rows that end within a cache line are joined in a buffer, where the rest of a last line waits for the next rows.
    alignas(kCacheLineBytes) char buffer[kJoinedBytes + (2 * kCacheLineBytes)];
    const Partition blocks{count, streams ? kJoinedBytes / row_bytes : std::max<int64_t>(count, 1)};
    int64_t waiting = 0;
    for (Range rows = blocks[0]; rows.size() > 0; rows = {rows.end, std::min(rows.end + blocks.step, count)}) {
      char* first = streams ? buffer + waiting : target;
      for_each_row(rows, [&](int64_t row, const char* source) DRIVEOPS_INLINE_LAMBDA {
        char* to = first + ((row - rows.begin) * row_bytes);
        source == nullptr ? static_cast<void>(std::memset(to, 0, row_bytes)) : copy_bytes(to, source, row_bytes);
      });
      if (!streams) return;
      const int64_t bytes = waiting + (rows.size() * row_bytes);
      waiting =
          rows.end == count ? 0 : static_cast<int64_t>(reinterpret_cast<uintptr_t>(target + bytes) % kCacheLineBytes);
      stream_bytes(target, buffer, bytes - waiting);
      std::memmove(buffer, buffer + bytes - waiting, kCacheLineBytes);
      target += bytes - waiting;
    }
  }
  finish_streaming();
}

}  // namespace driveops::DRIVEOPS_ISA
