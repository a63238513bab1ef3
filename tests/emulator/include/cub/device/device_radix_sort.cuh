// CUB's sort of pairs, as its documentation describes it: stable, on the given bits alone, into either buffer.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <tuple>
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
                               int count, int begin_bit, int end_bit, cudaStream_t stream) {
    constexpr size_t kWorkspaceBytes = 1000;
    if (workspace == nullptr) {
      bytes = kWorkspaceBytes;
      return cudaSuccess;
    }
    const emulator::OnDevice work(emulator::Work::kCub, stream);
    std::memset(workspace, 0xff, kWorkspaceBytes);
    std::vector<std::tuple<uint64_t, int, Key, Value>> pairs;  // led by their digits and their old place
    for (int index = 0; index < count; ++index) {
      const Key key = keys.Current()[index];
      pairs.emplace_back((key & ((uint64_t{1} << end_bit) - 1)) >> begin_bit, index, key, values.Current()[index]);
    }
    std::ranges::sort(pairs);

    for (int buffer = 0; buffer < 2; ++buffer) {
      std::memset(keys.d_buffers[buffer], 0xee, count * sizeof(Key));
      std::memset(values.d_buffers[buffer], 0xee, count * sizeof(Value));
    }
    keys.selector = values.selector = count % 2;  // so that tests meet both
    for (int index = 0; index < count; ++index)
      std::tie(std::ignore, std::ignore, keys.Current()[index], values.Current()[index]) = pairs[index];
    return cudaSuccess;
  }
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
