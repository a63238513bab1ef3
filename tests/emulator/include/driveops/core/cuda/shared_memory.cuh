// Shared memory on the heap, where ASan guards its ends. Each block finds it full of NaN, or -1.
#pragma once

#include <cstddef>

namespace emulator {

// `identity` tells the objects apart. Null is the launch's dynamic memory.
void* shared_object(const void* identity, size_t bytes);

}  // namespace emulator

namespace driveops::gpu {

template <class T>
T& shared() {
  static char identity;
  return *static_cast<T*>(emulator::shared_object(&identity, sizeof(T)));
}

inline char* dynamic_shared() { return static_cast<char*>(emulator::shared_object(nullptr, 0)); }

}  // namespace driveops::gpu
