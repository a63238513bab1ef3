// CUB's sort of pairs, as its documentation describes it: stable, on the given bits alone, into either buffer.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): CUB's names
namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}
  T* Current() { return d_buffers[selector]; }

  T* d_buffers[2];
  int selector = 0;
};

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void* workspace, size_t& bytes, DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values,
                               int count, int begin_bit, int end_bit, cudaStream_t /*stream*/) {
    constexpr size_t kWorkspaceBytes = 1000;
    if (workspace == nullptr) {
      bytes = kWorkspaceBytes;
      return cudaSuccess;
    }
    std::memset(workspace, 0xff, kWorkspaceBytes);
    std::vector<std::pair<Key, Value>> pairs(count);
    for (int index = 0; index < count; ++index) pairs[index] = {keys.Current()[index], values.Current()[index]};
    const auto digits = [&](const auto& pair) { return (pair.first & ((uint64_t{1} << end_bit) - 1)) >> begin_bit; };
    std::ranges::stable_sort(pairs, {}, digits);

    for (int buffer = 0; buffer < 2; ++buffer) {
      std::memset(keys.d_buffers[buffer], 0xee, count * sizeof(Key));
      std::memset(values.d_buffers[buffer], 0xee, count * sizeof(Value));
    }
    keys.selector = values.selector = count % 2;  // so that tests meet both
    for (int index = 0; index < count; ++index) std::tie(keys.Current()[index], values.Current()[index]) = pairs[index];
    return cudaSuccess;
  }
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
