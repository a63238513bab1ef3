// Compacts one kernel offset of a rulebook into pairs of input and output rows, for the CPU's GEMMs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/core/arithmetic.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/sparse/rulebook.h"

namespace driveops::DRIVEOPS_ISA {

// Past a list's end, for a short last group and for prefetching.
inline constexpr int64_t kPaddingPairs = 24;

template <class Real, class Input = Real>
struct Pair {
  const Input* input;
  Real* output;
};

// Lists the pairs of those `outputs` that have an input at `kernel_offset`, in order, and returns their count.
// `output_rows` starts at the first of `outputs`. Padding follows any pairs, with the row after the last as its output.
template <class Real, class Input>
[[gnu::noinline]] int64_t list_pairs(const Rulebook& rules, int64_t kernel_offset, Range outputs,
                                     const Input* input_rows, int64_t input_pitch, Real* output_rows,
                                     int64_t output_pitch, Pair<Real, Input>* pairs) {
  constexpr int kGroup = 64;  // so that one loop of unknown length serves many entries
  const int32_t* entries = rules.at_offset(kernel_offset) + outputs.begin;
  const int64_t ahead = kernel_offset + 1 < rules.kernel_volume ? rules.offset_stride : 0;
  Ints<float> max_entries{};
  Pair<Real, Input>* next = pairs;
  for (int64_t first = 0; first < outputs.size(); first += kGroup, entries += kGroup) {
    uint64_t valid = 0;
    const auto inspect = [&](const int32_t* group) DRIVEOPS_INLINE_LAMBDA {
#pragma GCC unroll 16
      for (int position = 0; position < kGroup; position += kLanes<float>) {
        Ints<float> rows;
        std::memcpy(&rows, group + position, sizeof(rows));
        if (position % 16 == 0) prefetch(entries + ahead + position);
        valid |= uint64_t{movemask(rows >= 0)} << position;
        max_entries = maximum(max_entries, rows);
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
    for (; valid != 0; valid &= valid - 1) {
      const int64_t position = __builtin_ctzll(valid);
      *next++ = {input_rows + (entries[position] * input_pitch), group_rows + (position * output_pitch)};
    }
  }
  if (next == pairs) return 0;
  if (const int32_t max_entry = -reduce_min(-max_entries)[0]; max_entry >= rules.num_inputs)
    rules.fail_entry(max_entry);
  const Pair<Real, Input> padding{next[-1].input, output_rows + (outputs.size() * output_pitch)};
  for (int64_t index = 0; index < kPaddingPairs; ++index) next[index] = padding;
  return next - pairs;
}

}  // namespace driveops::DRIVEOPS_ISA
