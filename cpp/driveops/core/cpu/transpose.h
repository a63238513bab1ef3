// In-register transpose of a square of vectors, and the horizontal sums of its rows.
#pragma once

#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// Interleaves the low (0) or high (1) halves of each group of lanes of two vectors.
template <int kHalf, int kGroup>
struct Interleave {
  static constexpr int source(int lane, int lanes) {
    const int within = lane % kGroup;
    return lane - within + (kHalf * kGroup / 2) + (within / 2) + (within % 2 * lanes);
  }
};

// Takes the even (0) or odd (1) blocks of lanes of two vectors in turn.
template <int kParity, int kBlock>
struct AlternateBlocks {
  static constexpr int source(int lane, int lanes) {
    return (lane & ~kBlock) + (kParity * kBlock) + ((lane & kBlock) != 0 ? lanes : 0);
  }
};

template <int kBlock, class V, int kCount>
DRIVEOPS_INLINE void swap_blocks(V (&rows)[kCount]) {
  if constexpr (kBlock < kCount) {
#pragma GCC unroll 16
    for (int row = 0; row < kCount; ++row) {
      if ((row & kBlock) != 0) continue;
      const V upper = rows[row];
      rows[row] = shuffle<AlternateBlocks<0, kBlock>>(upper, rows[row + kBlock]);
      rows[row + kBlock] = shuffle<AlternateBlocks<1, kBlock>>(upper, rows[row + kBlock]);
    }
    swap_blocks<kBlock * 2>(rows);
  }
}

// Shuffles within 16 bytes are the cheapest on every instruction set, so it first transposes each such square
// by interleaving and then moves the squares whole.
template <class V, int kCount>
DRIVEOPS_INLINE void transpose(V (&rows)[kCount]) {
  constexpr int kGroup = 16 / sizeof(rows[0][0]);
#pragma GCC unroll 3
  for (int round = 1; round < kGroup; round *= 2) {
    V mixed[kCount];
#pragma GCC unroll 16
    for (int row = 0; row < kCount; row += 2) {
      const int first = row - (row % kGroup) + (row % kGroup / 2);
      mixed[row] = shuffle<Interleave<0, kGroup>>(rows[first], rows[first + (kGroup / 2)]);
      mixed[row + 1] = shuffle<Interleave<1, kGroup>>(rows[first], rows[first + (kGroup / 2)]);
    }
#pragma GCC unroll 16
    for (int row = 0; row < kCount; ++row) rows[row] = mixed[row];
  }
  swap_blocks<kGroup>(rows);
}

// Lane j of tile[i] is `source[j * stride + i]`.
template <class T>
DRIVEOPS_INLINE void load_transposed(Vec<T> (&tile)[kLanes<T>], const T* source, int64_t stride) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // Loads of half vectors do the work of `swap_blocks`.
  if constexpr (std::is_same_v<T, float>) {
#pragma GCC unroll 2
    for (int half = 0; half < 8; half += 4) {
      Vec<T> rows[4];
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row)
        rows[row] = _mm256_loadu2_m128(source + ((row + 4) * stride) + half, source + (row * stride) + half);
      transpose(rows);
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) tile[half + row] = rows[row];
    }
    return;
  }
#endif
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<T>; ++row) tile[row] = load(source + (row * stride));
  transpose(tile);
}

// Alternate blocks of lanes hold the sums of two blocks of `first`, and of `second`.
template <int kBlock, class V>
DRIVEOPS_INLINE V fold(V first, V second) {
  return shuffle<AlternateBlocks<0, kBlock>>(first, second) + shuffle<AlternateBlocks<1, kBlock>>(first, second);
}

// Lane i is the sum of the lanes of vectors[i], for as many vectors as lanes.
template <class V, int kCount = sizeof(V) / sizeof(V{}[0])>
DRIVEOPS_INLINE V reduce_sum_each(const V* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    return fold<kCount / 2>(reduce_sum_each<V, kCount / 2>(vectors),
                            reduce_sum_each<V, kCount / 2>(vectors + (kCount / 2)));
  }
}

}  // namespace driveops::DRIVEOPS_ISA
