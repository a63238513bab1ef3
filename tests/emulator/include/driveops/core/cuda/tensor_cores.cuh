// In place of the tensor cores: mma.m16n8k16, or m16n8k8 for TF32, with the fragment layouts that the PTX manual gives.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "driveops/core/conversions.h"
#include "driveops/core/dtype.h"

namespace driveops::gpu {

inline constexpr uint32_t kTf32Bits = 0xffffe000U;

// To the nearest, and ties away from 0.
inline uint32_t rounded_to_tf32(float value) {
  return std::isnan(value) ? 0x7fffffffU : (std::bit_cast<uint32_t>(value) + 0x1000U) & kTf32Bits;
}

template <class T>
[[gnu::noinline]] void warp_mma(float* upper_sums, float* lower_sums, const uint32_t* upper, const uint32_t* lower,
                                const uint32_t* right) {
  using KSlice = std::array<T, 32 / sizeof(T)>;
  const auto exchanged = [](const uint32_t* words, const emulator::Site& site = emulator::Site::current()) {
    constexpr uint32_t kRead = sizeof(T) == 4 ? kTf32Bits : ~0U;
    std::array<KSlice, 8> of_groups;  // four lanes each
    const uint64_t own = (words[0] & kRead) | (uint64_t{words[1] & kRead} << 32);
    std::memcpy(of_groups.data(), emulator::exchange_in_warp(0xffffffffU, own, site), sizeof(of_groups));
    return of_groups;
  };
  const unsigned lane = threadIdx.x % 32;
  const KSlice upper_row = exchanged(upper)[lane / 4];
  const KSlice lower_row = exchanged(lower)[lane / 4];
  const std::array<KSlice, 8> columns = exchanged(right);
  for (unsigned side = 0; side < 2; ++side) {
    for (size_t k = 0; k < upper_row.size(); ++k) {
      const float factor = widen(columns[(2 * (lane % 4)) + side][k]);
      upper_sums[side] += widen(upper_row[k]) * factor;
      lower_sums[side] += widen(lower_row[k]) * factor;
    }
  }
}

inline bool has_tensor_cores(DType dtype) { return dtype != DType::kFloat64; }

}  // namespace driveops::gpu
