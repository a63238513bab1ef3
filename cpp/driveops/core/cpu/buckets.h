// A stable partition into buckets without a serial step. In one phase each task counting-sorts its own part of the
// items. In the next a task owns a bucket, and reads its items from all parts, in their original order.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "driveops/core/arithmetic.h"
#include "driveops/core/memory.h"

namespace driveops::DRIVEOPS_ISA {

template <class Item>
class Buckets {
 public:
  Buckets(Context& context, int64_t capacity, int64_t max_parts, int64_t num_buckets)
      : pitch_(round_up(num_buckets + 1, kCacheLineBytes / sizeof(int64_t))),
        items_(context, capacity),
        bounds_(context, max_parts * pitch_) {}

  // The part has the room from `first` on. `list(emit)` calls `emit(bucket, item)` for its items, and is called twice.
  template <class List>
  DRIVEOPS_INLINE void fill(int64_t part, int64_t first, const List& list) const {
    int64_t* bounds = &bounds_[part * pitch_];
    std::memset(bounds, 0, pitch_ * sizeof(int64_t));
    list([bounds](int64_t bucket, const Item&) DRIVEOPS_INLINE_LAMBDA { ++bounds[bucket + 1]; });
    for (int64_t bound = 0, pitch = pitch_; bound < pitch; ++bound) first += std::exchange(bounds[bound], first);
    list([bounds, items = items_.data()](int64_t bucket, const Item& item)
             DRIVEOPS_INLINE_LAMBDA { items[bounds[bucket + 1]++] = item; });
  }

  template <class Visit>
  DRIVEOPS_INLINE void for_each(int64_t bucket, int64_t num_parts, const Visit& visit) const {
    for (int64_t part = 0; part < num_parts; ++part) {
      const int64_t* bounds = &bounds_[(part * pitch_) + bucket];
      for (const Item *item = items_.data() + bounds[0], *end = items_.data() + bounds[1]; item != end; ++item)
        visit(*item);
    }
  }

  // How many items all lower buckets hold.
  [[nodiscard]] DRIVEOPS_INLINE int64_t count_below(int64_t bucket, int64_t num_parts) const {
    int64_t count = 0;
    for (int64_t part = 0; part < num_parts; ++part)
      count += bounds_[(part * pitch_) + bucket] - bounds_[part * pitch_];
    return count;
  }

 private:
  int64_t pitch_;
  Scratch<Item> items_;
  Scratch<int64_t> bounds_;  // [part, bucket + 1]
};

}  // namespace driveops::DRIVEOPS_ISA
