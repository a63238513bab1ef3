#pragma once

#include <array>
#include <cstdint>

#include "driveops/core/context.h"

namespace driveops {

// A stack allocator over memory that it never touches, which may therefore be a GPU's, or not exist.
class ScratchStack {
 public:
  ScratchStack(void* base, int64_t capacity) : base_(static_cast<char*>(base)), capacity_(capacity) {}

  // Throws std::invalid_argument past the capacity.
  Allocation allocate(int64_t bytes);

  // In any order. A block's bytes are free once all later blocks' are.
  void release(const Allocation& allocation) noexcept;

  [[nodiscard]] int64_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Block {
    int64_t end;
    bool is_live;
  };

  char* base_;
  int64_t capacity_;
  int64_t peak_bytes_ = 0;
  std::array<Block, 64> blocks_{};
  int depth_ = 0;
};

}  // namespace driveops
