// Sorts the columns of a table by their mask of taps, so that the 32 which a warp takes together mostly have the same.
#include <algorithm>
#include <numeric>

#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/rule_table.h"

namespace driveops::gpu {
namespace {

constexpr int kKeyBits = 32;

// The taps that make a key, from its highest bit down. The sort only gathers the columns that agree in high bits, and
// most is gained if those are rare taps: in a kernel of 3x3x3, the corners and then the edges.
struct KeyTaps {
  KeyTaps(int64_t num_taps, int64_t max_bits) : count(static_cast<int>(std::min(num_taps, max_bits))) {
    const auto num_central_axes = [](int tap) { return (tap / 9 == 1) + (tap / 3 % 3 == 1) + (tap % 3 == 1); };
    if (num_taps == 27) {
      std::iota(taps, taps + num_taps, 0);
      std::ranges::sort(taps, taps + num_taps, {}, [&](int tap) { return (num_central_axes(tap) * num_taps) + tap; });
    } else {
      for (int bit = 0; bit < count; ++bit) taps[bit] = static_cast<int>(bit * num_taps / count);
    }
  }

  int count;
  int taps[kKeyBits]{};
};

__global__ void __launch_bounds__(kBlockSize)
    group_rules_masks_kernel(Rules rules, KeyTaps key_taps, uint32_t* keys, uint32_t* items) {
  if (thread_item() >= rules.num_outputs) return;
  uint32_t key = 0;
#pragma unroll
  for (int bit = 0; bit < kKeyBits; ++bit) {
    // Inverted, so that the columns with the most work come first, and padding last.
    if (bit < key_taps.count) key = (key << 1) | (rules.of_tap(key_taps.taps[bit])[thread_item()] < 0 ? 1 : 0);
  }
  keys[thread_item()] = key;
  items[thread_item()] = static_cast<uint32_t>(thread_item());
}

// Without an `order`, the columns stay as they are.
__global__ void __launch_bounds__(kBlockSize)
    group_rules_gather_kernel(Rules rules, const uint32_t* order, int32_t* grouped) {
  const int64_t place = thread_item();
  if (place >= rules.num_outputs) return;
  const int64_t output = order == nullptr ? place : order[place];
#pragma unroll 9
  for (int64_t tap = 0; tap < rules.num_taps; ++tap)
    grouped[(tap * rules.num_outputs) + place] = rules.of_tap(tap)[output];
  grouped[(rules.num_taps * rules.num_outputs) + place] = static_cast<int32_t>(output);
}

}  // namespace

bool repays_grouping(const Rules& rules) {
  return rules.num_taps > 1 && tuned("sparse_group_bits") > 0 &&
         rules.num_outputs > num_multiprocessors() * tuned("sparse_group_least_rows_per_sm");
}

DRIVEOPS_CUDA_LAUNCHER void group_rules_cuda(Context& context, const Rules& rules, int32_t* grouped) {
  const Grid grid = thread_per_item(rules.num_outputs);
  if (!repays_grouping(rules)) return launch(context, group_rules_gather_kernel, grid, rules, nullptr, grouped);
  const KeyTaps key_taps(rules.num_taps, tuned("sparse_group_bits"));
  const Scratch<uint32_t> keys(context, rules.num_outputs);
  const ItemSort sort(context, keys.data(), rules.num_outputs, key_taps.count, [&](uint32_t* items) {
    launch(context, group_rules_masks_kernel, grid, rules, key_taps, keys.data(), items);
  });
  launch(context, group_rules_gather_kernel, grid, rules, sort.items(), grouped);
}

}  // namespace driveops::gpu
