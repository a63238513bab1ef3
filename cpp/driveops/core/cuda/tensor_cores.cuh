// Products of half types on tensor cores, summed in float32. The emulator replaces this header.
#pragma once

#include <cstdint>
#include <type_traits>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/dtype.h"

namespace driveops::gpu {

// A warp adds a 16x16 matrix times a 16x8 one to 16x8 sums. With g = lane / 4 and t = lane % 4, a lane holds the sums
// of columns 2t and 2t + 1 in rows g (`upper`) and g + 8 (`lower`). It gives four elements of those two rows and of
// column g of `right`, two to a word: the same four of the 16 terms in each, and other ones for each t.
template <class T>
__device__ __forceinline__ void multiply_tiles(float* upper_sums, float* lower_sums, const uint32_t* upper,
                                               const uint32_t* lower, const uint32_t* right) {
#define DRIVEOPS_SUMS "+f"(upper_sums[0]), "+f"(upper_sums[1]), "+f"(lower_sums[0]), "+f"(lower_sums[1])
#if __CUDA_ARCH__ >= 800
#define DRIVEOPS_MULTIPLY(type)                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : DRIVEOPS_SUMS                                                        \
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]), "r"(right[1]))
  if constexpr (std::is_same_v<T, Float16>) {
    DRIVEOPS_MULTIPLY("f16");
  } else {
    DRIVEOPS_MULTIPLY("bf16");
  }
#undef DRIVEOPS_MULTIPLY
#elif __CUDA_ARCH__ >= 750
  if constexpr (std::is_same_v<T, Float16>) {
    for (int word = 0; word < 2; ++word) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : DRIVEOPS_SUMS
          : "r"(upper[word]), "r"(lower[word]), "r"(right[word]));
    }
  }
#endif
#undef DRIVEOPS_SUMS
}

template <class = void>
__global__ void empty_kernel() {}

// Whether `multiply_tiles` does anything. That follows the code that runs, which may be for an older GPU than this one.
inline bool has_tensor_cores(DType dtype) {
  if (dtype != DType::kFloat16 && dtype != DType::kBFloat16) return false;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, empty_kernel<>));
  return attributes.ptxVersion >= (dtype == DType::kFloat16 ? 75 : 80);
}

}  // namespace driveops::gpu
