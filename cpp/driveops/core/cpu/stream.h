// Non-temporal stores, which write whole cache lines without reading them first or keeping them in the cache.
#pragma once

#include <cstdint>
#include <cstring>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/inline.h"
#include "driveops/core/memory.h"

namespace driveops::DRIVEOPS_ISA {

// A smaller result is better left in the cache, for the layer that reads it next.
inline constexpr int64_t kMinStreamedBytes = int64_t{16} << 20;

// Without them `stream` is an ordinary store, and a detour through a buffer gains nothing.
#ifdef __AVX2__
inline constexpr bool kHasStreamingStores = true;
#else
inline constexpr bool kHasStreamingStores = false;
#endif

DRIVEOPS_INLINE bool is_streamed(const TensorView& result) {
  return kHasStreamingStores && result.numel() * dtype_bytes(result.dtype) >= kMinStreamedBytes;
}

// `target` is aligned to a vector. Write each line whole, with stores that follow one another, and call
// `finish_streaming` before the task ends.
template <class V>
DRIVEOPS_INLINE void stream(void* target, V vector) {
  static_assert(sizeof(V) == kVectorBytes);
#if defined(__AVX512F__)
  _mm512_stream_si512(static_cast<__m512i*>(target), reinterpret<__m512i>(vector));
#elif defined(__AVX2__)
  _mm256_stream_si256(static_cast<__m256i*>(target), reinterpret<__m256i>(vector));
#else
  std::memcpy(target, &vector, sizeof(vector));
#endif
}

// Any bytes at any address. A line that they fill only in part gets ordinary stores.
DRIVEOPS_INLINE void stream_bytes(void* target, const void* source, int64_t bytes) {
  auto* to = static_cast<char*>(target);
  const auto* from = static_cast<const char*>(source);
  int64_t done = minimum(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes));
  if (done > 0) std::memcpy(to, from, done);
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    for (int64_t part = 0; part < kCacheLineBytes; part += kVectorBytes) {
      Vec<float> vector;
      std::memcpy(&vector, from + done + part, kVectorBytes);
      stream(to + done + part, vector);
    }
  }
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

// `stream_bytes` if `streams`, and otherwise memcpy.
DRIVEOPS_INLINE void write_bytes(void* target, const void* source, int64_t bytes, bool streams) {
  if (streams) {
    stream_bytes(target, source, bytes);
  } else {
    std::memcpy(target, source, bytes);
  }
}

DRIVEOPS_INLINE void stream_zeros(void* target, int64_t bytes) {
  auto* to = static_cast<char*>(target);
  int64_t done = minimum(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes));
  if (done > 0) std::memset(to, 0, done);
  for (; kHasStreamingStores && done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    for (int64_t part = 0; part < kCacheLineBytes; part += kVectorBytes) stream(to + done + part, Vec<float>{});
  }
  if (done < bytes) std::memset(to + done, 0, bytes - done);
}

// Orders such stores before later ones, so that another thread sees them.
DRIVEOPS_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

}  // namespace driveops::DRIVEOPS_ISA
