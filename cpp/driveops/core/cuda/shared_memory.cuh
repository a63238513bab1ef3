// A block's shared memory, uninitialised. Kernels get it from these two functions and never write `__shared__`,
// because the emulator replaces this header with one that poisons the memory and guards its ends.
#pragma once

namespace driveops::gpu {

// The block's one object of this type.
template <class T>
__device__ __forceinline__ T& shared() {
  __shared__ T object;
  return object;
}

// The Grid's `shared_bytes`, from a 16-byte boundary.
__device__ __forceinline__ char* dynamic_shared() {
  extern __shared__ __align__(16) char dynamic_bytes[];
  return dynamic_bytes;
}

}  // namespace driveops::gpu
