#pragma once

#include <cstdint>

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
  const KeySpan* spans;   // [num_keys]
};

// Sorts the items 0 to count - 1 by their keys, each of which is below `num_keys` or kNoKey.
class KeySort {
 public:
  // Overwrites `keys`, which must outlive this. Both counts are under 2^31.
  KeySort(Context& context, uint32_t* keys, int64_t count, int64_t num_keys);

  [[nodiscard]] const SortedItems& sorted() const { return sorted_; }

 private:
  Scratch<uint32_t> lists_;  // the other buffer of keys, and both of items
  Scratch<KeySpan> spans_;
  SortedItems sorted_{};
};

}  // namespace driveops::gpu
