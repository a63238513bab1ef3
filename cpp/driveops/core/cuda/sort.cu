// CUB's DeviceRadixSort and DeviceScan, with workspace from the Context.
#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/sort.cuh"

namespace driveops::gpu {
namespace {

// Fills the values of the sort. It also empties a table of segments, if there is one.
__global__ void __launch_bounds__(kBlockSize)
    radix_sort_init_values_kernel(const uint32_t* given, int64_t count, uint32_t* items, KeySegment* segments,
                                  int64_t num_segments) {
  const int64_t item = thread_item();
  if (item < count) items[item] = given == nullptr ? static_cast<uint32_t>(item) : given[item];
  if (item < num_segments) segments[item] = {0, 0};
}

__global__ void __launch_bounds__(kBlockSize)
    radix_sort_find_segments_kernel(const uint32_t* keys, int64_t count, KeySegment* segments) {
  const int64_t position = thread_item();
  const uint32_t key = position < count ? keys[position] : kNoKey;
  if (key == kNoKey) return;
  if (position == 0 || keys[position - 1] != key) segments[key].begin = static_cast<uint32_t>(position);
  if (position + 1 == count || keys[position + 1] != key) segments[key].end = static_cast<uint32_t>(position + 1);
}

// Each list starts on a cache line.
int64_t list_length(int64_t count) { return round_up(count, kWarpSize); }

// Without a workspace, a function of CUB only says how large that must be.
template <class Call>
void with_workspace(Context& context, const Call& call) {
  size_t bytes = 0;
  check(call(nullptr, bytes));
  const Scratch<char> workspace(context, static_cast<int64_t>(bytes) + 1);
  if (!context.is_planning()) check(call(workspace.data(), bytes));
}

}  // namespace

RadixSort::RadixSort(Context& context, uint32_t* keys, int64_t count, int num_bits, const uint32_t* items)
    : RadixSort(context, keys, count, num_bits, [&](uint32_t* listed) {
        launch(context, radix_sort_init_values_kernel, thread_per_item(count), items, count, listed, nullptr, 0);
      }) {}

RadixSort::RadixSort(Context& context, uint32_t* keys, int64_t count, int num_bits, FunctionRef<void(uint32_t*)> list)
    : lists_(context, 3 * list_length(count)) {
  if (count == 0) return;
  cub::DoubleBuffer<uint32_t> key_lists(keys, lists_.data());
  cub::DoubleBuffer<uint32_t> item_lists(&lists_[list_length(count)], &lists_[2 * list_length(count)]);
  list(item_lists.Current());
  with_workspace(context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, key_lists, item_lists, static_cast<int>(count), 0,
                                           num_bits, stream_of(context));
  });
  keys_ = key_lists.Current();
  items_ = item_lists.Current();
}

// Each 8 bits cost a pass. In as many as `num_keys` has, kNoKey is still above every key.
KeySort::KeySort(Context& context, uint32_t* keys, int64_t count, int64_t num_keys, bool finds_segments)
    : segments_(context, finds_segments ? num_keys : 0),
      sort_(context, keys, count, std::bit_width(static_cast<uint32_t>(num_keys) | 1U),
            [&](uint32_t* items) {
              const int64_t num_segments = finds_segments ? num_keys : 0;
              launch(context, radix_sort_init_values_kernel, thread_per_item(maximum(count, num_segments)), nullptr,
                     count, items, segments_.data(), num_segments);
            }),
      count_(count) {
  if (!finds_segments) return;
  if (count == 0) memset_async(context, segments_.data(), num_keys * static_cast<int64_t>(sizeof(KeySegment)), 0);
  launch(context, radix_sort_find_segments_kernel, thread_per_item(count), sort_.keys(), count, segments_.data());
}

void exclusive_scan(Context& context, int64_t* values, int64_t count) {
  with_workspace(context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, values, values, static_cast<int>(count), stream_of(context));
  });
}

}  // namespace driveops::gpu
