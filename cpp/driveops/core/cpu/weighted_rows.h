// The weighted sum of a run of rows, which stays in enough registers to hide the latency of a multiply-add.
// `rows.row(i)` is the address of row i, and `rows.weight(i)` its weight.
#pragma once

#include <cstdint>
#include <utility>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/span.h"

namespace driveops::DRIVEOPS_ISA {

// Calls `body(first, span)` for spans that cover a row.
template <class T, class Body>
DRIVEOPS_INLINE void for_each_wide_span(int64_t size, const Body& body) {
  constexpr int kMost = kVectorBytes == 64 ? 8 : 10;
  if (size <= kLanes<T>) return body(0, Span<RealOf<T>, 1, true>{size});
  for (int64_t first = 0; first < size;) {
    const int64_t left = (size - first + kLanes<T> - 1) / kLanes<T>;
    const int64_t taken = left <= kMost ? left : minimum<int64_t>(left / 2, kMost);  // which leaves two or more
    const int64_t end = minimum(first + (taken * kLanes<T>), size);
    [&]<int... kMore>(std::integer_sequence<int, kMore...>) DRIVEOPS_INLINE_LAMBDA {
      ((taken == kMore + 2 ? body(first, Span<RealOf<T>, kMore + 2, true>{end - first}) : void()), ...);
    }(std::make_integer_sequence<int, kMost - 1>{});
    first = end;
  }
}

// Adds each weighted row in turn to `sum`, which is padded to whole vectors.
template <class T, class Rows>
[[gnu::noinline]] void add_weighted_rows(RealOf<T>* sum, int64_t size, const Rows& all_rows, int64_t num_rows) {
  const Rows rows = all_rows;
  for_each_wide_span<T>(size, [&]<class AnySpan>(int64_t first, AnySpan span) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> sums[AnySpan::kVectors];
#pragma GCC unroll 10
    for (int vector = 0; vector < AnySpan::kVectors; ++vector) sums[vector] = load(sum + (first + span.at(vector)));
    for (int64_t index = 0; index < num_rows; ++index) {
      const Vec<T> weight = broadcast(rows.weight(index));
      const T* row = rows.row(index);
#pragma GCC unroll 10
      for (int vector = 0; vector < AnySpan::kVectors; ++vector) {
        sums[vector] = multiply_add(weight, load(row + (first + span.at(vector)), span.count()), sums[vector]);
      }
    }
#pragma GCC unroll 10
    for (int vector = 0; vector < AnySpan::kVectors; ++vector) store(sum + (first + span.at(vector)), sums[vector]);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
