// Gather and scatter-add of two adjacent elements per lane, each lane at an offset of its own.
// One access per pair beats two hardware gathers.
#pragma once

#include <cstdint>
#include <cstring>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/transpose.h"

namespace driveops::DRIVEOPS_ISA {

template <int kParity>
struct EveryOther {
  static constexpr int source(int lane, int /*lanes*/) { return (2 * lane) + kParity; }
};

// Within each kGroup lanes: the even (0) or odd (1) ones of one vector, then those of the other. One cheap shuffle if
// a group is 16 bytes.
template <int kParity, int kGroup>
struct EveryOtherInGroup {
  static constexpr int source(int lane, int lanes) {
    const int within = lane % kGroup;
    return lane - within + (2 * within % kGroup) + kParity + (2 * within / kGroup * lanes);
  }
};

template <class Word>
DRIVEOPS_INLINE Word load_word(const void* address) {
  Word word;
  std::memcpy(&word, address, sizeof(word));
  return word;
}

// Lane i of `first` is base[offsets[i]], and that of `second` the element after it.
template <class T>
DRIVEOPS_INLINE void load_pairs(const T* base, const int64_t* offsets, Vec<T>& first, Vec<T>& second) {
  if constexpr (std::is_same_v<T, double>) {
    first = from_lanes<Vec<T>>([&](int lane) DRIVEOPS_INLINE_LAMBDA { return base[offsets[lane]]; });
    second = from_lanes<Vec<T>>([&](int lane) DRIVEOPS_INLINE_LAMBDA { return base[offsets[lane] + 1]; });
  } else if constexpr (std::is_same_v<T, float>) {
    const auto half = [&](int start) DRIVEOPS_INLINE_LAMBDA {
      return reinterpret<Vec<T>>(from_lanes<Vec<double>>([&](int pair) DRIVEOPS_INLINE_LAMBDA {
        return load_word<double>(base + offsets[start + pair + (pair & ~1)]);
      }));
    };
    const Vec<T> low = half(0);
    const Vec<T> high = half(2);
    first = shuffle<EveryOtherInGroup<0, 4>>(low, high);
    second = shuffle<EveryOtherInGroup<1, 4>>(low, high);
  } else {
    const auto words = from_lanes<VectorOf<uint32_t, kLanes<T>>>(
        [&](int lane) DRIVEOPS_INLINE_LAMBDA { return load_word<uint32_t>(base + offsets[lane]); });
    if constexpr (std::is_same_v<T, BFloat16>) {
      first = reinterpret<Vec<T>>(words << 16);
      second = reinterpret<Vec<T>>(words & 0xffff0000U);
    } else {
      first = widen_lanes<T>(__builtin_convertvector(words, Stored<T>));
      second = widen_lanes<T>(__builtin_convertvector(words >> 16, Stored<T>));
    }
  }
}

// The vectors' lanes as pairs (first[i], second[i]) in memory.
template <class Real>
DRIVEOPS_INLINE void store_interleaved(Real* pairs, Vec<Real> first, Vec<Real> second) {
  store(pairs, shuffle<Interleave<0, kLanes<Real>>>(first, second));
  store(pairs + kLanes<Real>, shuffle<Interleave<1, kLanes<Real>>>(first, second));
}

template <class Real>
DRIVEOPS_INLINE void add_pair(Real* target, const Real* pair) {
  using Pair = VectorOf<Real, 2>;
  const Pair sum = load_word<Pair>(target) + load_word<Pair>(pair);
  std::memcpy(target, &sum, sizeof(sum));
}

}  // namespace driveops::DRIVEOPS_ISA
