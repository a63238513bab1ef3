// A mask sort for the implicit GEMM: sorts a rulebook's columns by their bitmask of valid kernel offsets, so that the
// 32 outputs of a warp mostly skip the same ones. The order changes no sum.
#include <algorithm>
#include <numeric>

#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/rulebook.h"

namespace driveops::gpu {
namespace {

constexpr int kKeyBits = 32;

// The kernel offsets that make a sort key, from its highest bit down. The sort only groups the columns that agree in
// high bits, and gains most if those are rare offsets: in a 3x3x3 kernel, the corners and then the edges.
struct KeyOffsets {
  KeyOffsets(int64_t kernel_volume, int64_t max_bits) : count(static_cast<int>(std::min(kernel_volume, max_bits))) {
    const auto num_central_axes = [](int kernel_offset) {
      return (kernel_offset / 9 == 1) + (kernel_offset / 3 % 3 == 1) + (kernel_offset % 3 == 1);
    };
    if (kernel_volume == 27) {
      std::iota(offsets, offsets + kernel_volume, 0);
      std::ranges::sort(offsets, offsets + kernel_volume, {}, [&](int kernel_offset) {
        return (num_central_axes(kernel_offset) * kernel_volume) + kernel_offset;
      });
    } else {
      for (int bit = 0; bit < count; ++bit) offsets[bit] = static_cast<int>(bit * kernel_volume / count);
    }
  }

  int count;
  int offsets[kKeyBits]{};
};

__global__ void __launch_bounds__(kBlockSize)
    group_rules_forward_masks_kernel(Rulebook rules, KeyOffsets key_offsets, uint32_t* keys, uint32_t* items) {
  if (thread_item() >= rules.num_outputs) return;
  uint32_t key = 0;
#pragma unroll
  for (int bit = 0; bit < kKeyBits; ++bit) {
    // Inverted, so that the columns with the most work come first, and padding last.
    if (bit < key_offsets.count)
      key = (key << 1) | (rules.at_offset(key_offsets.offsets[bit])[thread_item()] < 0 ? 1 : 0);
  }
  keys[thread_item()] = key;
  items[thread_item()] = static_cast<uint32_t>(thread_item());
}

// Without an `order`, the columns stay as they are.
__global__ void __launch_bounds__(kBlockSize)
    group_rules_forward_gather_kernel(Rulebook rules, const uint32_t* order, int32_t* grouped) {
  const int64_t position = thread_item();
  if (position >= rules.num_outputs) return;
  const int64_t output = order == nullptr ? position : order[position];
#pragma unroll 9
  for (int64_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset)
    grouped[(kernel_offset * rules.num_outputs) + position] = rules.at_offset(kernel_offset)[output];
  grouped[(rules.kernel_volume * rules.num_outputs) + position] = static_cast<int32_t>(output);
}

}  // namespace

bool is_worth_grouping(const Rulebook& rules) {
  return rules.kernel_volume > 1 && tuned("sparse_group_bits") > 0 &&
         rules.num_outputs > num_multiprocessors() * tuned("sparse_group_min_rows_per_sm");
}

DRIVEOPS_CUDA_LAUNCHER void group_rules_cuda(Context& context, const Rulebook& rules, int32_t* grouped) {
  const Grid grid = thread_per_item(rules.num_outputs);
  if (!is_worth_grouping(rules))
    return launch(context, group_rules_forward_gather_kernel, grid, rules, nullptr, grouped);
  const KeyOffsets key_offsets(rules.kernel_volume, tuned("sparse_group_bits"));
  const Scratch<uint32_t> keys(context, rules.num_outputs);
  const RadixSort sort(context, keys.data(), rules.num_outputs, key_offsets.count, [&](uint32_t* items) {
    launch(context, group_rules_forward_masks_kernel, grid, rules, key_offsets, keys.data(), items);
  });
  launch(context, group_rules_forward_gather_kernel, grid, rules, sort.items(), grouped);
}

}  // namespace driveops::gpu
