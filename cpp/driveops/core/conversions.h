// Dtype dispatch, and conversions between storage types and the types that kernels compute in.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "driveops/core/dtype.h"
#include "driveops/core/inline.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace driveops {

// The accumulation type for elements stored as T, like PyTorch's opmath_t. Positions and weights have it too.
template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

DRIVEOPS_INLINE DType real_dtype(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

DRIVEOPS_INLINE float widen(float value) { return value; }
DRIVEOPS_INLINE double widen(double value) { return value; }
DRIVEOPS_INLINE float widen(BFloat16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

DRIVEOPS_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7fffU;
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t rebias = magnitude >= 0x7c00U ? 255U - 31U : 127U - 15U;  // inf and NaN keep all ones
  const uint32_t normal = (magnitude << 13) + (rebias << 23);
  return std::bit_cast<float>(sign | (magnitude < 0x400U ? subnormal : normal));
#endif
}

// Rounds to nearest, ties to even.
template <class T>
DRIVEOPS_INLINE T narrow(RealOf<T> value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
#endif
  } else {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffffU;
    const bool is_nan = magnitude > 0x7f800000U;
    if constexpr (std::is_same_v<T, BFloat16>) {
      return {static_cast<uint16_t>(is_nan ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
    } else {
      // The spacing of floats at 0.5 is that of half subnormals, so the addition does the rounding.
      const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
      const uint32_t normal = (magnitude - ((127U - 15U) << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
      const uint32_t finite = magnitude < 0x38800000U ? subnormal : normal;
      const uint32_t special = is_nan ? 0x7e00U : 0x7c00U;
      return {static_cast<uint16_t>(((bits >> 16) & 0x8000U) | (magnitude >= 0x477ff000U ? special : finite))};
    }
  }
}

// Calls `body.template operator()<T>()` with the type that a floating-point `dtype` names.
template <class Body>
DRIVEOPS_HOST_INLINE decltype(auto) dispatch_floating(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kFloat16:
      return body.template operator()<Float16>();
    case DType::kBFloat16:
      return body.template operator()<BFloat16>();
    case DType::kFloat64:
      return body.template operator()<double>();
    default:
      return body.template operator()<float>();
  }
}

// The same with the accumulation type of `dtype`.
template <class Body>
DRIVEOPS_HOST_INLINE decltype(auto) dispatch_real(DType dtype, const Body& body) {
  return dtype == DType::kFloat64 ? body.template operator()<double>() : body.template operator()<float>();
}

// The same for int32 and int64.
template <class Body>
DRIVEOPS_HOST_INLINE decltype(auto) dispatch_index(DType dtype, const Body& body) {
  return dtype == DType::kInt32 ? body.template operator()<int32_t>() : body.template operator()<int64_t>();
}

}  // namespace driveops
