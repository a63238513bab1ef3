// The process's BlockCache, for scratch memory and results on the CPU.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>

namespace driveops::torch_binding {

// As BlockCache::allocate and release.
void* allocate_cached(int64_t bytes);
void release_cached(void* block) noexcept;

// Gives the storage of a new tensor without elements a block, which returns to the cache when the storage dies or is
// resized. False if that cannot be done.
bool give_cached_block(const torch::stable::Tensor& empty, int64_t bytes);

}  // namespace driveops::torch_binding
