// Prefetches of several cache lines. None faults, so an address may lie outside its array.
#pragma once

#include <cstdint>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/memory.h"

namespace driveops::DRIVEOPS_ISA {

// `data + count`, which may lie outside the array.
template <class T>
DRIVEOPS_INLINE T* displaced(T* data, int64_t count) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + (count * sizeof(T));
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Into the first-level cache, which `prefetch` leaves out.
template <class T>
DRIVEOPS_INLINE void prefetch_elements(const T* data, int64_t first, int64_t count) {
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(T);
  for (int64_t offset = 0; offset < count; offset += kPerLine) __builtin_prefetch(displaced(data, first + offset));
}

// Prefetches the first cache lines of a row. The hardware prefetcher follows a longer one.
template <class T>
DRIVEOPS_INLINE void prefetch_row(const T* row, int64_t size) {
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(T);
  const int64_t end = size < 64 * kPerLine ? size : 64 * kPerLine;
  for (int64_t first = 0; first < end; first += kPerLine) prefetch(row + first);
}

// The same into the first-level cache, which has room for fewer.
template <class T>
DRIVEOPS_INLINE void prefetch_row_to_l1(const T* row, int64_t size) {
  prefetch_elements(row, 0, minimum<int64_t>(size, 16 * kCacheLineBytes / sizeof(T)));
}

}  // namespace driveops::DRIVEOPS_ISA
