// In place of cp.async. A copy poisons its target at once, and lands as late as it may: when it is waited for.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "driveops/core/cuda/elements.cuh"

namespace emulator {

struct PendingCopies {
  struct Copy {
    uint4* target;
    uint4 bytes;
  };

  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> groups;
};

inline PendingCopies& pending_copies() {
  static std::array<PendingCopies, 1024> of_threads;
  return of_threads[threadIdx.x];
}

}  // namespace emulator

namespace driveops::gpu {

template <class T>
void copy_async(T* target, bool predicate, const T* base, int64_t offset) {
  const uint4 bytes = predicate ? *reinterpret_cast<const uint4*>(base + offset) : uint4{};
  emulator::pending_copies().uncommitted.push_back({reinterpret_cast<uint4*>(target), bytes});
  std::memset(static_cast<void*>(target), 0xff, sizeof(bytes));
}

inline void commit_copies() {
  emulator::PendingCopies& pending = emulator::pending_copies();
  pending.groups.emplace_back().swap(pending.uncommitted);
}

template <int kPending>
void wait_for_copies() {
  for (auto& groups = emulator::pending_copies().groups; groups.size() > kPending; groups.pop_front()) {
    for (const auto& copy : groups.front()) *copy.target = copy.bytes;
  }
}

}  // namespace driveops::gpu
