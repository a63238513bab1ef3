#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

namespace driveops::testing {

struct AlignedDelete {
  static constexpr std::align_val_t kAlignment{64};
  void operator()(void* data) const { ::operator delete(data, kAlignment); }
};

using Memory = std::unique_ptr<void, AlignedDelete>;

// Not a byte more than asked for, so that ASan sees any overrun. All bits are set: NaN, or -1 as an index.
inline Memory poisoned_memory(int64_t bytes) {
  return Memory(std::memset(::operator new(bytes, AlignedDelete::kAlignment), 0xff, bytes));
}

}  // namespace driveops::testing
