// Dynamic scaling of float16 im2col columns. A mask above 1 could take a column past the range of float16 where the
// result is within it. So columns are stored divided by a power of two, which is 1 unless the largest input times the
// largest mask may be out of range.
#pragma once

#include <bit>
#include <cstdint>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/tensor_view.h"

namespace driveops::gpu {

struct ColumnScale {
  // [2]: the inverted float32 bits of the largest finite magnitudes of the input and the mask. Null for a scale of 1.
  const uint32_t* amaxes = nullptr;

  [[nodiscard]] __device__ __forceinline__ float value() const { return power_of_two(exponent()); }
  [[nodiscard]] __device__ __forceinline__ float reciprocal() const { return power_of_two(-exponent()); }

 private:
  __device__ __forceinline__ static float power_of_two(int exponent) {
    return std::bit_cast<float>((exponent + 127) << 23);
  }

  // The input's exponent is rounded down, since any float16 with an exponent of 15 is in range, and the mask's up.
  [[nodiscard]] __device__ __forceinline__ int exponent() const {
    if (amaxes == nullptr) return 0;
    const int of_input = static_cast<int>(~amaxes[0] >> 23) - 127;
    const int of_mask = static_cast<int>((~amaxes[1] + 0x7fffffU) >> 23) - 127;
    return minimum(maximum(of_input + of_mask - 15, 0), 126);
  }
};

// `input` is float16, and dense in any layout. `amaxes` is memory for the result's two numbers.
ColumnScale compute_column_scale(Context& context, const TensorView& input, const TensorView& mask, uint32_t* amaxes);

}  // namespace driveops::gpu
