#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/sparse/rule_table.h"

namespace driveops::DRIVEOPS_ISA {

// Past a list's end, for a short last group and for fetching ahead.
inline constexpr int64_t kSparePairs = 24;

template <class Real>
struct Pair {
  const Real* input;
  Real* output;
};

// Lists the rows of those `outputs` that read a row through `tap`, in order, and returns their count. `output_rows`
// starts at the first of `outputs`. Any pairs are followed by spare ones, whose output is the row after the last.
template <class Real>
[[gnu::noinline]] int64_t list_pairs(const Rules& rules, int64_t tap, Range outputs, const Real* input_rows,
                                     int64_t input_pitch, Real* output_rows, int64_t output_pitch, Pair<Real>* pairs) {
  constexpr int kGroup = 64;  // so that one loop of unknown length serves many entries
  const int32_t* entries = rules.of_tap(tap) + outputs.begin;
  const int64_t ahead = tap + 1 < rules.num_taps ? rules.tap_stride : 0;
  Ints<float> greatest{};
  Pair<Real>* next = pairs;
  for (int64_t first = 0; first < outputs.size(); first += kGroup, entries += kGroup) {
    uint64_t named = 0;
    const auto inspect = [&](const int32_t* group) DRIVEOPS_INLINE_LAMBDA {
#pragma GCC unroll 16
      for (int place = 0; place < kGroup; place += kLanes<float>) {
        Ints<float> rows;
        std::memcpy(&rows, group + place, sizeof(rows));
        if (place % 16 == 0) prefetch(entries + ahead + place);
        named |= uint64_t{set_lanes(rows >= 0)} << place;
        greatest = maximum(greatest, rows);
      }
    };
    int32_t last_group[kGroup];
    const int64_t count = outputs.size() - first;
    if (count < kGroup) {
      std::memset(last_group, 0xff, sizeof(last_group));
      std::memcpy(last_group, entries, count * sizeof(int32_t));
    }
    inspect(count < kGroup ? last_group : entries);
    Real* group_rows = output_rows + (first * output_pitch);
    for (; named != 0; named &= named - 1) {
      const int64_t place = __builtin_ctzll(named);
      *next++ = {input_rows + (entries[place] * input_pitch), group_rows + (place * output_pitch)};
    }
  }
  if (next == pairs) return 0;
  if (const int32_t most = -least_lane(-greatest)[0]; most >= rules.num_inputs) rules.refuse(most);
  const Pair<Real> spare{next[-1].input, output_rows + (outputs.size() * output_pitch)};
  for (int64_t index = 0; index < kSparePairs; ++index) next[index] = spare;
  return next - pairs;
}

}  // namespace driveops::DRIVEOPS_ISA
