// What CUB does for the kernels: sorting, and running sums.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// Places in a sorted list, from `begin` up to `end`.
struct alignas(8) KeySpan {
  uint32_t begin;
  uint32_t end;
};

struct SortedItems {
  const uint32_t* keys;   // [count], rising, with kNoKey last
  const uint32_t* items;  // [count]: which item each of those belongs to, rising among equal keys
  const KeySpan* spans;   // [num_keys], or null
  uint32_t count;

  // The places with the same key as this one, in steps that grow with the logarithm of their number.
  [[nodiscard]] __device__ __forceinline__ KeySpan span_around(uint32_t place) const {
    const auto reach = [&](int64_t direction) {
      const auto is_same = [&](int64_t distance) {
        return in_range(place + (direction * distance), count) && keys[place + (direction * distance)] == keys[place];
      };
      int64_t known = 0;
      int64_t step = 1;
      for (; is_same(known + step); step *= 2) known += step;
      for (step /= 2; step > 0; step /= 2) known += is_same(known + step) ? step : 0;
      return static_cast<uint32_t>(known);
    };
    return {place - reach(-1), place + reach(1) + 1};
  }
};

// A stable sort of under 2^31 items by the low `num_bits` of their keys.
class ItemSort {
 public:
  // Overwrites `keys`, which must outlive this. Without `items` they are 0 to count - 1.
  ItemSort(Context& context, uint32_t* keys, int64_t count, int num_bits, const uint32_t* items = nullptr);

  // For a caller with a launch of its own, in which `list` fills the items too. It is not called if there are none.
  ItemSort(Context& context, uint32_t* keys, int64_t count, int num_bits, FunctionRef<void(uint32_t* items)> list);

  [[nodiscard]] const uint32_t* keys() const { return keys_; }
  [[nodiscard]] const uint32_t* items() const { return items_; }

 private:
  Scratch<uint32_t> lists_;  // the other buffer of keys, and both of items
  const uint32_t* keys_ = nullptr;
  const uint32_t* items_ = nullptr;
};

// The same for keys that are below `num_keys`, which is under 2^31, or kNoKey. It also finds where each key went.
class KeySort {
 public:
  // The table of spans takes memory for every key, even those that do not occur.
  KeySort(Context& context, uint32_t* keys, int64_t count, int64_t num_keys, bool lists_spans = true);

  [[nodiscard]] SortedItems sorted() const { return {sort_.keys(), sort_.items(), spans_.data(), count_}; }

 private:
  Scratch<KeySpan> spans_;
  ItemSort sort_;
  uint32_t count_;
};

// Replaces each number by the sum of those before it. There are under 2^31.
void sum_predecessors(Context& context, int64_t* numbers, int64_t count);

}  // namespace driveops::gpu
