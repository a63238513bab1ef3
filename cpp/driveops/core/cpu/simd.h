// SIMD for the instruction set being compiled: the compiler's vector types, and intrinsics where it needs help.
// Loads widen half types and stores narrow them, so a kernel only ever computes on float or double lanes.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "driveops/core/conversions.h"
#include "driveops/core/inline.h"
#include "driveops/core/lanewise.h"

#if defined(__AVX2__)
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns of its own AVX-512 header
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace driveops::DRIVEOPS_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T, int kCount>
struct VectorType {
  using Type [[gnu::vector_size(kCount * sizeof(T))]] = T;
};

template <class T, int kCount>
using VectorOf = typename VectorType<T, kCount>::Type;

// How many elements stored as T one vector computes on.
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(RealOf<T>);

template <class T>
using Vec = VectorOf<RealOf<T>, kLanes<T>>;

// Integers with the width and count of Vec<T>'s lanes: what a comparison gives and `mask ? a : b` takes.
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});

template <class To, class From>
DRIVEOPS_INLINE To reinterpret(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Real>
DRIVEOPS_INLINE Vec<Real> broadcast(Real value) {
  return splat<Vec<Real>>(value);
}

// As many 32-bit integers as Vec<T> has lanes.
template <class T>
using Ints = VectorOf<int32_t, kLanes<T>>;

// Truncates numbers that fit, and turns a mask into 0 and -1.
template <class V>
DRIVEOPS_INLINE auto to_ints(V vector) {
  return __builtin_convertvector(vector, VectorOf<int32_t, sizeof(V) / sizeof(vector[0])>);
}

// a * b + c, fused where the processor can. The build turns contraction off, so nothing else is fused.
template <class V>
DRIVEOPS_INLINE V multiply_add(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kIsFloat = sizeof(a[0]) == sizeof(float);
#if defined(__AVX512F__)
  if constexpr (kIsFloat) return _mm512_fmadd_ps(a, b, c);
  if constexpr (!kIsFloat) return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (kIsFloat) return _mm256_fmadd_ps(a, b, c);
  if constexpr (!kIsFloat) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (kIsFloat) return vfmaq_f32(c, a, b);
  if constexpr (!kIsFloat) return vfmaq_f64(c, a, b);
#else
  return (a * b) + c;
#endif
}

// Lane i of the result is lane `Pattern::source(i, lanes)` of a followed by b.
template <class Pattern, class V>
DRIVEOPS_INLINE V shuffle(V a, V b) {
  constexpr int kCount = sizeof(V) / sizeof(a[0]);
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) DRIVEOPS_INLINE_LAMBDA -> V {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pattern::source(kLane, kCount)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(kLane, kCount)...});
#endif
  }(std::make_integer_sequence<int, kCount>{});
}

// The vector whose lane i is `element(i)`.
template <class V, class Element>
DRIVEOPS_INLINE V from_lanes(const Element& element) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) DRIVEOPS_INLINE_LAMBDA {
    return V{element(kLane)...};
  }(std::make_integer_sequence<int, sizeof(V) / sizeof(V{}[0])>{});
}

template <class T>
DRIVEOPS_INLINE Mask<T> lane_indices() {
  return from_lanes<Mask<T>>([](int lane) DRIVEOPS_INLINE_LAMBDA { return lane; });
}

template <int kDistance>
struct Butterfly {
  static constexpr int source(int lane, int /*lanes*/) { return lane ^ kDistance; }
};

template <class V, int kDistance = sizeof(V) / sizeof(V{}[0]) / 2>
DRIVEOPS_INLINE auto reduce_sum(V vector) {
  if constexpr (kDistance == 0) {
    return vector[0];
  } else {
    return reduce_sum<V, kDistance / 2>(vector + shuffle<Butterfly<kDistance>>(vector, vector));
  }
}

// The horizontal minimum, in all lanes. None is NaN.
template <class V, int kDistance = sizeof(V) / sizeof(V{}[0]) / 2>
DRIVEOPS_INLINE V reduce_min(V vector) {
  if constexpr (kDistance == 0) {
    return vector;
  } else {
    return reduce_min<V, kDistance / 2>(minimum(vector, shuffle<Butterfly<kDistance>>(vector, vector)));
  }
}

// One bit for each lane in which a condition holds, lane 0 lowest.
template <class Condition>
DRIVEOPS_INLINE unsigned movemask(Condition condition) {
#ifdef __AVX2__
  if constexpr (sizeof(condition) == kVectorBytes) {
    constexpr bool kIsWide = sizeof(condition[0]) == 8;
#ifdef __AVX512F__
    const auto bits = reinterpret<__m512i>(condition);
    return kIsWide ? _mm512_movepi64_mask(bits) : _mm512_movepi32_mask(bits);
#else
    return kIsWide ? _mm256_movemask_pd(reinterpret<__m256d>(condition))
                   : _mm256_movemask_ps(reinterpret<__m256>(condition));
#endif
  }
#endif
  return reduce_sum(condition & from_lanes<Condition>([](int lane) DRIVEOPS_INLINE_LAMBDA { return 1 << lane; }));
}

// first <= second, to be joined by & and given to movemask. With AVX-512 it is bits already: GCC would make a vector
// of them, and then bits of that.
#ifdef __AVX512F__
DRIVEOPS_INLINE unsigned less_equal(Vec<float> first, Vec<float> second) {
  return _mm512_cmp_ps_mask(first, second, _CMP_LE_OQ);
}
DRIVEOPS_INLINE unsigned movemask(unsigned bits) { return bits; }
#else
DRIVEOPS_INLINE Mask<float> less_equal(Vec<float> first, Vec<float> second) { return first <= second; }
#endif

// For each byte, the indices of its set bits in four bits each, ascending from the lowest.
inline constexpr std::array<int32_t, 256> kSetBits = [] {
  std::array<int32_t, 256> table{};
  for (int bits = 0; bits < 256; ++bits) {
    for (int bit = 7; bit >= 0; --bit) {
      if (((bits >> bit) & 1) != 0) table[bits] = (table[bits] << 4) | bit;
    }
  }
  return table;
}();

// Writes the lanes whose bits are set contiguously, and returns how many. `target` has room for all lanes.
template <class Lane, class V>
DRIVEOPS_INLINE int compress_store(Lane* target, V vector, unsigned mask) {
  static_assert(sizeof(Lane) == sizeof(vector[0]));
  constexpr int kCount = sizeof(V) / sizeof(Lane);
#if defined(__AVX512F__)
  if constexpr (kCount == 16) {
    const auto lane_mask = static_cast<__mmask16>(mask);
    _mm512_storeu_si512(target, _mm512_maskz_compress_epi32(lane_mask, reinterpret<__m512i>(vector)));
    return __builtin_popcount(lane_mask);
  }
#elif defined(__AVX2__)
  if constexpr (kCount == 8) {
    const auto lane_mask = static_cast<uint8_t>(mask);
    const auto sources = reinterpret<__m256i>(kSetBits[lane_mask] >> Ints<float>{0, 4, 8, 12, 16, 20, 24, 28});
    const __m256i packed = _mm256_permutevar8x32_epi32(reinterpret<__m256i>(vector), sources);
    std::memcpy(target, &packed, sizeof(packed));
    return __builtin_popcount(lane_mask);
  }
#endif
  int count = 0;
#pragma GCC unroll 8
  for (int lane = 0; lane < kCount; ++lane) {
    target[count] = vector[lane];
    count += static_cast<int>((mask >> lane) & 1);
  }
  return count;
}

// The lanes of Vec<T> as they lie in memory.
template <class T>
using Stored = VectorOf<std::conditional_t<std::is_floating_point_v<T>, T, uint16_t>, kLanes<T>>;

template <class T>
DRIVEOPS_INLINE Vec<T> widen_lanes(Stored<T> stored) {
  if constexpr (std::is_floating_point_v<T>) {
    return stored;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#if defined(__AVX512F__)
    return reinterpret<Vec<T>>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(reinterpret<__m256i>(stored)), 16));
#elif defined(__AVX2__)
    return reinterpret<Vec<T>>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(reinterpret<__m128i>(stored)), 16));
#else
    return reinterpret<Vec<T>>(__builtin_convertvector(stored, VectorOf<uint32_t, kLanes<T>>) << 16);
#endif
  } else {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps(reinterpret<__m256i>(stored));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(reinterpret<__m128i>(stored));
#elif defined(__aarch64__)
    return vcvt_f32_f16(reinterpret<float16x4_t>(stored));
#else
    return from_lanes<Vec<T>>([&](int lane) { return widen(T{stored[lane]}); });
#endif
  }
}

template <class T>
DRIVEOPS_INLINE Stored<T> narrow_lanes(Vec<T> vector) {
  if constexpr (std::is_floating_point_v<T>) {
    return vector;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = reinterpret<VectorOf<uint32_t, kLanes<T>>>(vector);
    const auto rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    return __builtin_convertvector((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded, Stored<T>);
  } else {
#if defined(__AVX512F__)
    return reinterpret<Stored<T>>(_mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return reinterpret<Stored<T>>(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    return reinterpret<Stored<T>>(vcvt_f16_f32(vector));
#else
    return from_lanes<Stored<T>>([&](int lane) { return narrow<T>(vector[lane]).bits; });
#endif
  }
}

// In place of a count of lanes: all of them, known at compile time.
struct AllLanes {};

template <class T>
DRIVEOPS_INLINE Vec<T> load(const T* source, AllLanes /*count*/ = {}) {
  Stored<T> stored;
  std::memcpy(&stored, source, sizeof(stored));
  return widen_lanes<T>(stored);
}

template <class T>
DRIVEOPS_INLINE void store(T* target, Vec<T> vector, AllLanes /*count*/ = {}) {
  const Stored<T> stored = narrow_lanes<T>(vector);
  std::memcpy(static_cast<void*>(target), &stored, sizeof(stored));
}

// Reads `count` elements that lie `stride` apart, and touches no others. The remaining lanes are 0.
// Lane-by-lane code is kept out of line, where it would otherwise be most of what there is to compile.
template <class T>
[[gnu::noinline]] Vec<T> load_strided(const T* source, int64_t stride, int count) {
  return from_lanes<Vec<T>>([&](int lane) { return lane < count ? widen(source[lane * stride]) : 0; });
}

template <class T>
[[gnu::noinline]] Vec<T> load_strided(const T* source, int64_t stride, AllLanes /*count*/) {
  return from_lanes<Vec<T>>([&](int lane) { return widen(source[lane * stride]); });
}

template <class T>
[[gnu::noinline]] void store_lanes(T* target, Stored<T> stored, int count) {
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) target[lane] = T{stored[lane]};
  }
}

// Reads `count` elements, at most a vector's, and touches no others. The remaining lanes are 0.
template <class T>
DRIVEOPS_INLINE Vec<T> load(const T* source, int count) {
#if defined(__AVX512F__)
  const auto lane_mask = static_cast<__mmask32>((uint64_t{1} << (count * sizeof(T) / 2)) - 1);
  if constexpr (sizeof(T) == 2) {
    return widen_lanes<T>(reinterpret<Stored<T>>(_mm256_maskz_loadu_epi16(static_cast<__mmask16>(lane_mask), source)));
  } else {
    return reinterpret<Vec<T>>(_mm512_maskz_loadu_epi16(lane_mask, source));
  }
#else
#if defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) {
    return _mm256_maskload_ps(source, reinterpret<__m256i>(lane_indices<T>() < count));
  }
#endif
  return load_strided(source, 1, count);
#endif
}

// Writes the first `count` lanes.
template <class T>
DRIVEOPS_INLINE void store(T* target, Vec<T> vector, int count) {
  const Stored<T> stored = narrow_lanes<T>(vector);
#if defined(__AVX512F__)
  const auto lane_mask = static_cast<__mmask32>((uint64_t{1} << (count * sizeof(T) / 2)) - 1);
  if constexpr (sizeof(T) == 2) {
    _mm256_mask_storeu_epi16(target, static_cast<__mmask16>(lane_mask), reinterpret<__m256i>(stored));
  } else {
    _mm512_mask_storeu_epi16(target, lane_mask, reinterpret<__m512i>(stored));
  }
#else
#if defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) {
    _mm256_maskstore_ps(target, reinterpret<__m256i>(lane_indices<T>() < count), stored);
    return;
  }
#endif
  store_lanes(target, stored, count);
#endif
}

// Calls `body(first, count)` for each vector of a row of `size` elements. `count` is AllLanes but for a short tail.
template <class T, class Body>
DRIVEOPS_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes<T> <= size; first += kLanes<T>) body(first, AllLanes{});
  if (first < size) body(first, static_cast<int>(size - first));
}

// Prefetches a cache line. It never faults.
DRIVEOPS_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace driveops::DRIVEOPS_ISA
