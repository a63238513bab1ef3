// CUB's exclusive scan, which may work in place.
#pragma once

#include <cuda_runtime.h>

#include <utility>

// NOLINTBEGIN(readability-identifier-naming): CUB's names
namespace cub {

struct DeviceScan {
  template <class T>
  static cudaError_t ExclusiveSum(void* workspace, size_t& bytes, const T* terms, T* sums, int count,
                                  cudaStream_t stream) {
    bytes = 1;
    if (workspace == nullptr) return cudaSuccess;
    const emulator::OnDevice work(emulator::Work::kCub, stream);
    T sum = 0;
    for (int index = 0; index < count; ++index) sums[index] = std::exchange(sum, sum + terms[index]);
    return cudaSuccess;
  }
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
