#pragma once

#include <bit>
#include <cstdint>

#include "driveops/core/cuda/launch.cuh"

namespace driveops::gpu {

// Division by multiplication with a magic number that the host computes, in three instructions where a GPU's own takes
// about twenty-five. It is exact for dividends under 2^31 and any divisor that is not 0.
class FastDivisor {
 public:
  explicit FastDivisor(int64_t divisor)
      : divisor_(checked_count(divisor)),
        shift_(std::bit_width(divisor_ - 1)),
        // 2^(32 + shift) / divisor, rounded up, without its 33rd bit.
        multiplier_(static_cast<uint32_t>(((uint64_t{1} << (32 + shift_)) + divisor - 1) / divisor)) {}

  [[nodiscard]] __device__ __forceinline__ uint32_t value() const { return divisor_; }

  friend __device__ __forceinline__ uint32_t operator/(uint32_t dividend, const FastDivisor& by) {
    return (__umulhi(dividend, by.multiplier_) + dividend) >> by.shift_;
  }
  friend __device__ __forceinline__ uint32_t operator%(uint32_t dividend, const FastDivisor& by) {
    return dividend - (dividend / by * by.divisor_);
  }

 private:
  uint32_t divisor_;
  uint32_t shift_;
  uint32_t multiplier_;
};

}  // namespace driveops::gpu
