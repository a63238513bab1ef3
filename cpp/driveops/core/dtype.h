// Element types.
#pragma once

#include <cstdint>
#include <type_traits>

namespace driveops {

// Types that no operator takes are listed so that an error can name them.
enum class DType : uint8_t {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt32,
  kInt64,
  kUInt8,
  kInt8,
  kInt16,
  kBool,
  kOther,
};

const char* dtype_name(DType dtype);
int64_t dtype_bytes(DType dtype);

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, Float16>    ? DType::kFloat16
                                  : std::is_same_v<T, BFloat16> ? DType::kBFloat16
                                  : std::is_same_v<T, float>    ? DType::kFloat32
                                  : std::is_same_v<T, double>   ? DType::kFloat64
                                  : std::is_same_v<T, int32_t>  ? DType::kInt32
                                  : std::is_same_v<T, int64_t>  ? DType::kInt64
                                                                : DType::kOther;

}  // namespace driveops
