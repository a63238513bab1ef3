// The process's BlockCache, for scratch memory and results on the CPU.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <cstdint>

namespace driveops::torch_binding {

// Scratch memory that torch does not know of. Null if the cache is off or memory is short.
void* allocate_own_scratch(int64_t bytes);
void release_own_scratch(void* block) noexcept;

// Gives the storage of a new tensor without elements a block, which returns to the cache when the storage dies or is
// resized. False if that cannot be done.
bool give_cached_block(const torch::stable::Tensor& empty, int64_t bytes);

}  // namespace driveops::torch_binding
