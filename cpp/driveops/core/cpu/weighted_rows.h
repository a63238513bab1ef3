// The weighted sum of a run of rows, which stays in enough registers to hide the latency of a multiply-add.
// `rows.row(i)` is the address of row i, and `rows.weight(i)` its weight.
#pragma once

#include <cstdint>
#include <utility>

#include "driveops/core/cpu/simd.h"

namespace driveops::DRIVEOPS_ISA {

// Vectors of channels from `first` on. The last one starts at `last`, and may overlap the one before.
template <class T, int kCount, class Lanes>
struct WideSpan {
  static constexpr int kVectors = kCount;

  DRIVEOPS_INLINE int64_t operator[](int vector) const {
    return vector + 1 < kVectors ? first + (vector * kLanes<T>) : last;
  }

  int64_t first;
  int64_t last;
  Lanes lanes;  // AllLanes, unless the row is no longer than a vector
};

// Calls `body(span)` for spans that cover a row.
template <class T, class Body>
DRIVEOPS_INLINE void for_each_wide_span(int64_t size, const Body& body) {
  constexpr int kMost = kVectorBytes == 64 ? 8 : 10;
  if (size <= kLanes<T>) return body(WideSpan<T, 1, int>{0, 0, static_cast<int>(size)});
  for (int64_t first = 0; first < size;) {
    const int64_t left = (size - first + kLanes<T> - 1) / kLanes<T>;
    const int64_t taken = left <= kMost ? left : minimum<int64_t>(left / 2, kMost);  // which leaves two or more
    const int64_t end = minimum(first + (taken * kLanes<T>), size);
    [&]<int... kMore>(std::integer_sequence<int, kMore...>) DRIVEOPS_INLINE_LAMBDA {
      ((taken == kMore + 2 ? body(WideSpan<T, kMore + 2, AllLanes>{first, end - kLanes<T>, {}}) : void()), ...);
    }(std::make_integer_sequence<int, kMost - 1>{});
    first = end;
  }
}

// Adds each weighted row in turn to `sum`, which is padded to whole vectors.
template <class T, class Rows>
[[gnu::noinline]] void add_weighted_rows(RealOf<T>* sum, int64_t size, const Rows& all_rows, int64_t num_rows) {
  const Rows rows = all_rows;
  for_each_wide_span<T>(size, [&]<class Span>(Span span) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> sums[Span::kVectors];
#pragma GCC unroll 10
    for (int vector = 0; vector < Span::kVectors; ++vector) sums[vector] = load(sum + span[vector]);
    for (int64_t index = 0; index < num_rows; ++index) {
      const Vec<T> weight = broadcast(rows.weight(index));
      const T* row = rows.row(index);
#pragma GCC unroll 10
      for (int vector = 0; vector < Span::kVectors; ++vector) {
        sums[vector] = multiply_add(weight, load(row + span[vector], span.lanes), sums[vector]);
      }
    }
#pragma GCC unroll 10
    for (int vector = 0; vector < Span::kVectors; ++vector) store(sum + span[vector], sums[vector]);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
