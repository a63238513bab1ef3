// Non-temporal stores, which write whole cache lines without reading them first or keeping them in the cache.
#pragma once

#include <cstdint>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/inline.h"

namespace driveops::DRIVEOPS_ISA {

// A smaller result is better left in the cache, for the layer that reads it next.
inline constexpr int64_t kMinStreamedBytes = int64_t{16} << 20;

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

// Orders such stores before later ones, so that another thread sees them.
DRIVEOPS_INLINE void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

}  // namespace driveops::DRIVEOPS_ISA
