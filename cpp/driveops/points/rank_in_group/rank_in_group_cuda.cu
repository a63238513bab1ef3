// A stable radix sort by all bits of the values, since their range is not known without a synchronization. A rank is
// then the distance from the start of the group's run.
#include "driveops/core/any_array.h"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/cloud_rows.h"
#include "driveops/points/rank_in_group/kernels.h"

namespace driveops::gpu {
namespace {

constexpr int kKeyBits = 32;

// Lists the items in `order`, or by index if that is null, with the bits of their values from `shift` on.
__global__ void __launch_bounds__(kBlockSize)
    rank_in_group_forward_keys_kernel(AnyTensor<1> groups, int64_t count, const uint32_t* order, int shift,
                                      uint32_t* keys, uint32_t* items) {
  const int64_t position = thread_item();
  if (position >= count) return;
  const int64_t item = order == nullptr ? position : order[position];
  keys[position] = static_cast<uint32_t>(groups.integer_at(item) >> shift);
  items[position] = static_cast<uint32_t>(item);
}

__global__ void __launch_bounds__(kBlockSize)
    rank_in_group_forward_kernel(AnyTensor<1> groups, int64_t count, const uint32_t* order, int64_t* ranks) {
  const int64_t position = thread_item();
  if (position >= count) return;
  const int64_t group = groups.integer_at(int64_t{order[position]});
  // The run starts at the last position that does not follow a member.
  const int64_t first = find_segment(position + 1, 0, [&](int64_t other) {
    return other > 0 && groups.integer_at(int64_t{order[other - 1]}) == group ? 1 : 0;
  });
  ranks[order[position]] = position - first;
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void rank_in_group_cuda(Context& context, const TensorView& groups, int64_t* ranks) {
  const int64_t count = groups.sizes[0];
  const AnyTensor<1> values(groups);
  const Scratch<uint32_t> keys(context, count);
  const auto sorted = [&](const uint32_t* order, int shift) {
    return RadixSort(context, keys.data(), count, kKeyBits, [&](uint32_t* items) {
      launch(context, rank_in_group_forward_keys_kernel, thread_per_item(count), values, count, order, shift,
             keys.data(), items);
    });
  };
  const auto rank = [&](const RadixSort& sort) {
    launch(context, rank_in_group_forward_kernel, thread_per_item(count), values, count, sort.items(), ranks);
  };
  const RadixSort by_low_bits = sorted(nullptr, 0);
  if (groups.dtype == DType::kInt32) {
    rank(by_low_bits);
  } else {
    rank(sorted(by_low_bits.items(), kKeyBits));
  }
}

}  // namespace driveops::gpu
