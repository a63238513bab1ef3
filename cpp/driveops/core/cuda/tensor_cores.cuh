// Warp-level MMA (mma.sync) on tensor cores, for half types or TF32 with float32 accumulation. The emulator replaces
// this header.
#pragma once

#include <cstdint>
#include <type_traits>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/dtype.h"

namespace driveops::gpu {

// Tensor cores would drop the low bits of a float32, which biases every product towards 0.
__device__ __forceinline__ uint32_t rounded_to_tf32(float value) {
  uint32_t word = __float_as_uint(value);
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
#endif
  return word;
}

// m16n8k16 for a half type, or m16n8k8 for TF32 if T is float: a warp adds A B to 16x8 sums. In the fragments, with g =
// lane / 4 and t = lane % 4, a lane holds the sums of columns 2t and 2t + 1 in rows g (`upper`) and g + 8 (`lower`). It
// gives two words of those two rows and of column g of `right`: the same k in each, and other ones for each t.
template <class T>
__device__ __forceinline__ void warp_mma(float* upper_sums, float* lower_sums, const uint32_t* upper,
                                         const uint32_t* lower, const uint32_t* right) {
#define DRIVEOPS_SUMS "+f"(upper_sums[0]), "+f"(upper_sums[1]), "+f"(lower_sums[0]), "+f"(lower_sums[1])
#if __CUDA_ARCH__ >= 800
#define DRIVEOPS_MMA(shape, type)                                                     \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : DRIVEOPS_SUMS                                                        \
               : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]), "r"(right[1]))
  if constexpr (std::is_same_v<T, Float16>) {
    DRIVEOPS_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    DRIVEOPS_MMA("m16n8k16", "bf16");
  } else {
    DRIVEOPS_MMA("m16n8k8", "tf32");
  }
#undef DRIVEOPS_MMA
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
__global__ void query_architecture_kernel() {}

// Whether `warp_mma` does anything. That follows the code that runs, which may be for an older GPU than this one.
inline bool has_tensor_cores(DType dtype) {
  // Asking takes about as long as a launch.
  thread_local int known_device = -1;
  thread_local int architecture = 0;
  int device = 0;
  check(cudaGetDevice(&device));
  if (device != known_device) {
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, query_architecture_kernel<>));
    architecture = attributes.ptxVersion;
    known_device = device;
  }
  return dtype != DType::kFloat64 && architecture >= (dtype == DType::kFloat16 ? 75 : 80);
}

}  // namespace driveops::gpu
