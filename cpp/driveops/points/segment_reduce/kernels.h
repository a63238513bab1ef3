// A long segment is reduced in two steps, on any device. The rows are cut into tiles, and each tile that lies within
// one segment is reduced by itself. A segment then takes its loose rows and its tiles, in order. So long segments are
// shared between threads, and yet the order of a sum follows from the offsets alone.
#pragma once

#include <cstdint>

#include "driveops/core/any_array.h"
#include "driveops/core/arithmetic.h"
#include "driveops/core/cuda_library.h"
#include "driveops/points/segment_reduce/segment_reduce.h"

namespace driveops {

inline constexpr int64_t kSegmentTileRows = 256;

struct SegmentProblem {
  AnyTensor<1> offsets;
  int64_t num_segments;
  int64_t num_rows;
  int64_t num_channels;
  SegmentMode mode;

  [[nodiscard]] DRIVEOPS_INLINE bool selects() const { return mode == SegmentMode::kMax || mode == SegmentMode::kMin; }
  // A minimum is found as the maximum of the negated values.
  [[nodiscard]] DRIVEOPS_INLINE int sign() const { return mode == SegmentMode::kMin ? -1 : 1; }
  [[nodiscard]] DRIVEOPS_INLINE int64_t num_tiles() const { return num_rows / kSegmentTileRows; }

  [[nodiscard]] DRIVEOPS_INLINE bool is_bad_offset(int64_t index) const {
    const int64_t offset = offsets.integer_at(index);
    return !in_range(offset, num_rows + 1) || (index > 0 && offset < offsets.integer_at(index - 1));
  }

  // For any segment from -1 to `num_segments`. Those two hold the rows before and after all others.
  [[nodiscard]] DRIVEOPS_INLINE Range rows_of(int64_t segment) const {
    return {segment < 0 ? 0 : offsets.integer_at(segment),
            segment < num_segments ? offsets.integer_at(segment + 1) : num_rows};
  }

  // A binary search, whose result is from -1 to `num_segments` whatever the offsets are.
  [[nodiscard]] DRIVEOPS_INLINE int64_t segment_of(int64_t row) const {
    int64_t low = -1;
    for (int64_t high = num_segments + 1; high - low > 1;) {
      const int64_t middle = low + ((high - low) / 2);
      (offsets.integer_at(middle) <= row ? low : high) = middle;
    }
    return low;
  }

  [[nodiscard]] DRIVEOPS_INLINE bool is_within_a_segment(int64_t tile) const {
    const int64_t segment = segment_of(tile * kSegmentTileRows);
    return in_range(segment, num_segments) && rows_of(segment).end >= (tile + 1) * kSegmentTileRows;
  }
};

// The results of the tiles, [tiles, C], before a minimum's sign is restored. Only those within a segment are set.
template <class Real>
struct TileResults {
  Real* values;
  int32_t* rows;  // of a maximum or minimum
};

DRIVEOPS_INLINE Range rows_of_tile(int64_t tile) { return {tile * kSegmentTileRows, (tile + 1) * kSegmentTileRows}; }

// For at least a tile's number of rows.
DRIVEOPS_INLINE Range tiles_within(Range rows) {
  return {(rows.begin + kSegmentTileRows - 1) / kSegmentTileRows, rows.end / kSegmentTileRows};
}

// Calls `take_rows(rows)` for the loose rows of a segment, and `take_tiles(tiles)` for those between them.
template <class TakeRows, class TakeTiles>
DRIVEOPS_INLINE void for_each_part(Range rows, const TakeRows& take_rows, const TakeTiles& take_tiles) {
  if (rows.size() >= kSegmentTileRows) {
    const Range tiles = tiles_within(rows);
    take_rows(Range{rows.begin, tiles.begin * kSegmentTileRows});
    take_tiles(tiles);
    rows.begin = tiles.end * kSegmentTileRows;
  }
  take_rows(rows);
}

// Null if it is not needed.
DRIVEOPS_HOST_INLINE int32_t* argmax_of(const ReducedSegments& results) {
  return results.argmax.numel() > 0 ? results.argmax.as<int32_t>() : nullptr;
}

// The result or the gradient has elements, and `argmax` is contiguous. On the CPU the offsets have been checked.
DRIVEOPS_DECLARE_CPU_KERNELS(void segment_reduce_cpu(Context& context, const SegmentProblem& problem,
                                                     const TensorView& features, const ReducedSegments& results);
                             void segment_reduce_backward_cpu(Context& context, const SegmentProblem& problem,
                                                              const TensorView& grad_output, const int32_t* argmax,
                                                              const TensorView& grad_features);)

DRIVEOPS_CUDA_LAUNCHER void segment_reduce_cuda(Context& context, const SegmentProblem& problem,
                                                const TensorView& features, const ReducedSegments& results);
DRIVEOPS_CUDA_LAUNCHER void segment_reduce_backward_cuda(Context& context, const SegmentProblem& problem,
                                                         const TensorView& grad_output, const int32_t* argmax,
                                                         const TensorView& grad_features);

}  // namespace driveops
