#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/sort.cuh"

namespace driveops::gpu {
namespace {

// It also empties a table of spans, if there is one.
__global__ void __launch_bounds__(kBlockSize)
    list_items(const uint32_t* given, int64_t count, uint32_t* items, KeySpan* spans, int64_t num_spans) {
  const int64_t item = thread_item();
  if (item < count) items[item] = given == nullptr ? static_cast<uint32_t>(item) : given[item];
  if (item < num_spans) spans[item] = {0, 0};
}

__global__ void __launch_bounds__(kBlockSize) mark_spans(const uint32_t* keys, int64_t count, KeySpan* spans) {
  const int64_t place = thread_item();
  const uint32_t key = place < count ? keys[place] : kNoKey;
  if (key == kNoKey) return;
  if (place == 0 || keys[place - 1] != key) spans[key].begin = static_cast<uint32_t>(place);
  if (place + 1 == count || keys[place + 1] != key) spans[key].end = static_cast<uint32_t>(place + 1);
}

// Each list starts on a cache line.
int64_t list_length(int64_t count) { return round_up(count, kWarpSize); }

// Without a workspace, a function of CUB only says how large that must be.
template <class Call>
void with_workspace(Context& context, const Call& call) {
  size_t bytes = 0;
  check(call(nullptr, bytes));
  const Scratch<char> workspace(context, static_cast<int64_t>(bytes) + 1);
  check(call(workspace.data(), bytes));
}

}  // namespace

ItemSort::ItemSort(Context& context, uint32_t* keys, int64_t count, int num_bits, const uint32_t* items)
    : ItemSort(context, keys, count, num_bits, [&](uint32_t* listed) {
        launch(context, list_items, thread_per_item(count), items, count, listed, nullptr, 0);
      }) {}

ItemSort::ItemSort(Context& context, uint32_t* keys, int64_t count, int num_bits, FunctionRef<void(uint32_t*)> list)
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
KeySort::KeySort(Context& context, uint32_t* keys, int64_t count, int64_t num_keys, bool lists_spans)
    : spans_(context, lists_spans ? num_keys : 0),
      sort_(context, keys, count, std::bit_width(static_cast<uint32_t>(num_keys) | 1U),
            [&](uint32_t* items) {
              const int64_t num_spans = lists_spans ? num_keys : 0;
              launch(context, list_items, thread_per_item(maximum(count, num_spans)), nullptr, count, items,
                     spans_.data(), num_spans);
            }),
      count_(count) {
  if (!lists_spans) return;
  if (count == 0) fill_bytes(context, spans_.data(), num_keys * static_cast<int64_t>(sizeof(KeySpan)), 0);
  launch(context, mark_spans, thread_per_item(count), sort_.keys(), count, spans_.data());
}

void sum_predecessors(Context& context, int64_t* numbers, int64_t count) {
  with_workspace(context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, numbers, numbers, static_cast<int>(count),
                                         stream_of(context));
  });
}

}  // namespace driveops::gpu
