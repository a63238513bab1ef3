// The loop of the pools' CPU kernels: a gather through the rulebook. A task owns rows of the result, and compacts the
// valid entries of each.
#pragma once

#include <cstdint>

#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/rulebook.h"

namespace driveops::DRIVEOPS_ISA {

struct RuleEntry {
  int32_t kernel_offset;
  int32_t row;
};

// Calls `body(offset, first, count, entries, num_entries)` for each vector of the result: `count` channels from `first`
// on, which lie at `offset`. `fetch(row)` prefetches the rows that later results need.
template <class T, class Body, class Fetch>
void for_each_result(Context& context, const Rulebook& rules, int64_t num_channels, const Body body,
                     const Fetch fetch) {
  constexpr int64_t kLookahead = 4;
  const Workers workers(context, static_cast<double>(rules.num_outputs * (rules.kernel_volume + 1)) *
                                     static_cast<double>(num_channels + 16) / 4);
  const PerWorker<RuleEntry> all_entries(workers, rules.kernel_volume);
  workers.run_ranges(rules.num_outputs, [&](Range outputs, int worker) {
    RuleEntry* entries = all_entries[worker];
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      int num_entries = 0;
      for (int32_t kernel_offset = 0; output + kLookahead < outputs.end && kernel_offset < rules.kernel_volume;
           ++kernel_offset) {
        entries[num_entries].row = rules.at_offset(kernel_offset)[output + kLookahead];
        num_entries += static_cast<int>(in_range(entries[num_entries].row, rules.num_inputs));
      }
      while (num_entries > 0) fetch(entries[--num_entries].row);
      for (int32_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset) {
        const int32_t row = rules.at_offset(kernel_offset)[output];
        if (row >= rules.num_inputs) rules.fail_entry(row);
        entries[num_entries] = {kernel_offset, row};
        num_entries += static_cast<int>(row >= 0);
      }
      for_each_vector<T>(num_channels, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        body((output * num_channels) + first, first, count, entries, num_entries);
      });
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
