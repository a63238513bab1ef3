// Radix sort and exclusive scan, by CUB. A segment is a run of equal keys in a sorted list.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// Positions in a sorted list, from `begin` up to `end`.
struct alignas(8) KeySegment {
  uint32_t begin;
  uint32_t end;
};

struct SortedItems {
  const uint32_t* keys;        // [count], ascending, with kNoKey last
  const uint32_t* items;       // [count]: which item each of those belongs to, ascending among equal keys
  const KeySegment* segments;  // [num_keys], or null
  uint32_t count;

  // The segment that holds a position, by a galloping search in both directions.
  [[nodiscard]] __device__ __forceinline__ KeySegment segment_around(uint32_t position) const {
    const auto reach = [&](int64_t direction) {
      const auto is_same = [&](int64_t distance) {
        return in_range(position + (direction * distance), count) &&
               keys[position + (direction * distance)] == keys[position];
      };
      int64_t known = 0;
      int64_t step = 1;
      for (; is_same(known + step); step *= 2) known += step;
      for (step /= 2; step > 0; step /= 2) known += is_same(known + step) ? step : 0;
      return static_cast<uint32_t>(known);
    };
    return {position - reach(-1), position + reach(1) + 1};
  }
};

// A stable sort of under 2^31 items by the low `num_bits` of their keys.
class RadixSort {
 public:
  // Overwrites `keys`, which must outlive this. Without `items` they are 0 to count - 1.
  RadixSort(Context& context, uint32_t* keys, int64_t count, int num_bits, const uint32_t* items = nullptr);

  // For a caller with a launch of its own, in which `list` fills the items too. It is not called if there are none.
  RadixSort(Context& context, uint32_t* keys, int64_t count, int num_bits, FunctionRef<void(uint32_t* items)> list);

  [[nodiscard]] const uint32_t* keys() const { return keys_; }
  [[nodiscard]] const uint32_t* items() const { return items_; }

 private:
  Scratch<uint32_t> lists_;  // the other buffer of keys, and both of items
  const uint32_t* keys_ = nullptr;
  const uint32_t* items_ = nullptr;
};

// The same for keys that are below `num_keys`, which is under 2^31, or kNoKey. It also finds each key's segment.
class KeySort {
 public:
  // The table of segments takes memory for every key, even those that do not occur.
  KeySort(Context& context, uint32_t* keys, int64_t count, int64_t num_keys, bool finds_segments = true);

  [[nodiscard]] SortedItems sorted() const { return {sort_.keys(), sort_.items(), segments_.data(), count_}; }

 private:
  Scratch<KeySegment> segments_;
  RadixSort sort_;
  uint32_t count_;
};

// An exclusive prefix sum of under 2^31 values, in place.
void exclusive_scan(Context& context, int64_t* values, int64_t count);

}  // namespace driveops::gpu
