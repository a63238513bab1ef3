// Asynchronous copies from global to shared memory (cp.async). The emulator replaces this header with one whose copies
// land only when they are waited for.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/elements.cuh"

namespace driveops::gpu {

// 16 aligned bytes: zeros unless `predicate`, and then `base + offset` may lie anywhere. Before compute capability 8.0
// the thread makes the copy itself.
template <class T>
__device__ __forceinline__ void copy_async(T* target, bool predicate, const T* base, int64_t offset) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(target))),
                 "l"(__cvta_generic_to_global(predicate ? base + offset : base)), "r"(predicate ? 16 : 0)
               : "memory");
#else
  store_pack(target, load_pack_if<16 / sizeof(T)>(predicate, base, offset));
#endif
}

// Makes a group of the thread's copies since the last one. It may be empty.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// For all of the thread's groups but the latest kPending.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
#endif
}

}  // namespace driveops::gpu
