// In place of the tensor cores: mma.m16n8k16, with the lanes' shares that the PTX manual gives for it.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cstdint>

#include "driveops/core/conversions.h"
#include "driveops/core/dtype.h"

namespace driveops::gpu {

template <class T>
[[gnu::noinline]] void multiply_tiles(float* upper_sums, float* lower_sums, const uint32_t* upper,
                                      const uint32_t* lower, const uint32_t* right) {
  using Terms = std::array<T, 16>;
  const auto exchanged = [](const uint32_t* words, const emulator::Site& site = emulator::Site::current()) {
    std::array<Terms, 8> of_groups;  // four lanes each
    const uint64_t own = words[0] | (uint64_t{words[1]} << 32);
    std::memcpy(of_groups.data(), emulator::exchange_in_warp(0xffffffffU, own, site), sizeof(of_groups));
    return of_groups;
  };
  const unsigned lane = threadIdx.x % 32;
  const Terms upper_row = exchanged(upper)[lane / 4];
  const Terms lower_row = exchanged(lower)[lane / 4];
  const std::array<Terms, 8> columns = exchanged(right);
  for (unsigned side = 0; side < 2; ++side) {
    for (int term = 0; term < 16; ++term) {
      const float factor = widen(columns[(2 * (lane % 4)) + side][term]);
      upper_sums[side] += widen(upper_row[term]) * factor;
      lower_sums[side] += widen(lower_row[term]) * factor;
    }
  }
}

inline bool has_tensor_cores(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

}  // namespace driveops::gpu
