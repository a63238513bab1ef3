// Arithmetic on rows of channels: the inner loops of every operator that samples or pools.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "driveops/core/cpu/prefetch.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/memory.h"

namespace driveops::DRIVEOPS_ISA {

// In place of the stride between channels: 1, known at compile time.
struct UnitStride {};

template <class T, class Count>
DRIVEOPS_INLINE Vec<T> load_channels(const T* row, UnitStride /*stride*/, int64_t first, Count count) {
  return load(row + first, count);
}

template <class T, class Count>
DRIVEOPS_INLINE Vec<T> load_channels(const T* row, int64_t stride, int64_t first, Count count) {
  return load_strided(row + (first * stride), stride, count);
}

// Calls `body(stride)`, with UnitStride if the channels are adjacent.
template <class Body>
DRIVEOPS_INLINE void dispatch_stride(int64_t stride, int64_t num_channels, const Body& body) {
  if (stride == 1 || num_channels == 1) {
    body(UnitStride{});
  } else {
    body(stride);
  }
}

// Calls `body.template operator()<kVectors>(first, count)` for spans of a row that a kernel can sum in registers.
// `count` is that of each vector's lanes, and is AllLanes but for a short tail.
template <class T, class Body>
DRIVEOPS_INLINE void for_each_span(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + (4 * kLanes<T>) <= size; first += 4 * kLanes<T>) body.template operator()<4>(first, AllLanes{});
  if (first + (2 * kLanes<T>) <= size) {
    body.template operator()<2>(first, AllLanes{});
    first += 2 * kLanes<T>;
  }
  for_each_vector<T>(size - first, [&](int64_t offset, auto count)
                                       DRIVEOPS_INLINE_LAMBDA { body.template operator()<1>(first + offset, count); });
}

// sum += weight * values, at one whole vector.
template <class Real>
DRIVEOPS_INLINE void accumulate(Real* sum, Vec<Real> weight, Vec<Real> values) {
  store(sum, multiply_add(weight, values, load(sum)));
}

template <class T>
DRIVEOPS_INLINE size_t bytes_of_ints(AllLanes /*count*/) {
  return sizeof(Ints<T>);
}

template <class T>
DRIVEOPS_INLINE size_t bytes_of_ints(int count) {
  return count * sizeof(int32_t);
}

// An int32 for each of `count` channels, such as its argmax.
template <class T, class Count>
DRIVEOPS_INLINE Mask<T> load_ints(const int32_t* source, Count count) {
  Ints<T> narrow{};
  std::memcpy(&narrow, source, bytes_of_ints<T>(count));
  return __builtin_convertvector(narrow, Mask<T>);
}

template <class T, class Count>
DRIVEOPS_INLINE void store_ints(int32_t* target, Mask<T> values, Count count) {
  const Ints<T> narrow = to_ints(values);
  std::memcpy(target, &narrow, bytes_of_ints<T>(count));
}

}  // namespace driveops::DRIVEOPS_ISA
