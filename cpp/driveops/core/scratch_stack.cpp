#include "driveops/core/scratch_stack.h"

#include <algorithm>
#include <string>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {

Allocation ScratchStack::allocate(int64_t bytes) {
  const int64_t begin = depth_ == 0 ? 0 : round_up(blocks_[depth_ - 1].end, kCacheLineBytes);
  if (bytes > capacity_ - begin) {
    Checker("BufferContext")
        .fail("scratch", "as large as a Planner says, which is at least " + std::to_string(begin + bytes) + " bytes",
              std::to_string(capacity_));
  }
  Block& block = blocks_.at(depth_) = {begin + bytes, true};
  ++depth_;
  peak_bytes_ = std::max(peak_bytes_, round_up(block.end, kCacheLineBytes));
  return {base_ + begin, &block};
}

void ScratchStack::release(const Allocation& allocation) noexcept {
  static_cast<Block*>(allocation.handle)->is_live = false;
  while (depth_ > 0 && !blocks_[depth_ - 1].is_live) --depth_;
}

}  // namespace driveops
