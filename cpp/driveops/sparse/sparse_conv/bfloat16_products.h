// When the CPU's kernels multiply bfloat16 as it is stored, and how they then sum the weight's gradient.
#pragma once

#include <cstdint>

#include "driveops/core/cpu/gemm.h"
#include "driveops/core/memory.h"
#include "driveops/sparse/sparse_conv/index_pairs.h"

namespace driveops::DRIVEOPS_ISA {

inline bool takes_bfloat16_products(const TensorView& first, const TensorView& second) {
  return first.dtype == DType::kBFloat16 && second.dtype == DType::kBFloat16 && has_fast_bfloat16_products();
}

inline constexpr int64_t kMaxInterleavedRows = 64;  // each of two index pairs

inline int64_t interleaved_size(int64_t num_outputs, int64_t num_channels) {
  return kMaxInterleavedRows * (tile_pitch(num_outputs) + tile_pitch(num_channels));
}

// Adds to `sums`, [O, channels], the outer products of pairs whose outputs are rows of the output's gradient. The sum
// runs over the pairs, so it gathers the rows of every two into one row of `interleaved`, and a GEMM does the rest.
template <class Half, class Real>
void add_bfloat16_outer_products(const Pair<Half>* pairs, int64_t num_pairs, int64_t num_outputs, Range channels,
                                 BFloat16x2* interleaved, Real* sums) {
  constexpr int kLookahead = kPaddingPairs - 2;
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(Half);
  const int64_t left_pitch = tile_pitch(num_outputs);
  const int64_t right_pitch = tile_pitch(channels.size());
  BFloat16x2* left = interleaved;
  BFloat16x2* right = left + (kMaxInterleavedRows * left_pitch);
  const int64_t num_rows = ceil_div(num_pairs, 2);
  const Partition blocks{num_rows, ceil_div(num_rows, ceil_div(num_rows, kMaxInterleavedRows))};
  for (int64_t block = 0; block < blocks.count(); ++block) {
    const Range rows = blocks[block];
    for (int64_t row = 0; row < rows.size(); ++row) {
      const Pair<Half>* two = pairs + (2 * (rows.begin + row));
      const bool has_second = two + 1 < pairs + num_pairs;
      for (int64_t channel = channels.begin; channel < channels.end; channel += kPerLine) {
        __builtin_prefetch(two[kLookahead].input + channel);
        __builtin_prefetch(two[kLookahead + 1].input + channel);
      }
      interleave_rows(left + (row * left_pitch), two[0].output, two[1].output, has_second, num_outputs);
      interleave_rows(right + (row * right_pitch), two[0].input + channels.begin, two[1].input + channels.begin,
                      has_second, channels.size());
    }
    Gemm<Real, BFloat16x2>{sums,        channels.size(), left,       1, left_pitch, right, right_pitch,
                           num_outputs, channels.size(), rows.size()}
        .add();
  }
}

}  // namespace driveops::DRIVEOPS_ISA
