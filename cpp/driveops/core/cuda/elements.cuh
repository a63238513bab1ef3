// Vectorized loads and stores. A pack is an aligned vector of neighbouring channels, like float4, that moves in one
// access.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "driveops/core/any_array.h"
#include "driveops/core/tensor_view.h"

namespace driveops::gpu {

// 16 bytes of float32, and as many registers for the sums of any type.
inline constexpr int kPackWidth = 4;

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth) Pack {
  T values[kWidth];
};

// What memory sees of a pack. Only these types of CUDA's are sure to move in one instruction.
template <class Packed>
using AccessOf =
    std::conditional_t<sizeof(Packed) == 16, uint4, std::conditional_t<sizeof(Packed) == 8, uint2, Packed>>;

// A predicated load: zeros unless `predicate`, and then `base + offset` may lie anywhere. Several of these are in
// flight at once, where a branch around each load and its use would wait for them one by one.
template <int kWidth, class T>
__device__ __forceinline__ Pack<T, kWidth> load_pack_if(bool predicate, const T* base, int64_t offset) {
  AccessOf<Pack<T, kWidth>> bits{};
  if (predicate) bits = *reinterpret_cast<const decltype(bits)*>(base + offset);
  return std::bit_cast<Pack<T, kWidth>>(bits);
}

template <int kWidth, class T>
__device__ __forceinline__ Pack<T, kWidth> load_pack(const T* at) {
  return load_pack_if<kWidth>(true, at, 0);
}

template <class T, int kWidth>
__device__ __forceinline__ void store_pack(T* at, const Pack<T, kWidth>& pack) {
  using Access = AccessOf<Pack<T, kWidth>>;
  *reinterpret_cast<Access*>(at) = std::bit_cast<Access>(pack);
}

template <class T, int kWidth>
__device__ __forceinline__ Pack<T, kWidth> narrow_pack(const Pack<RealOf<T>, kWidth>& pack) {
  Pack<T, kWidth> narrowed;
#pragma unroll
  for (int index = 0; index < kWidth; ++index) narrowed.values[index] = narrow<T>(pack.values[index]);
  return narrowed;
}

// sum += weight * pack
template <class Real, class T, int kWidth>
__device__ __forceinline__ void accumulate(Pack<Real, kWidth>& sum, Real weight, const Pack<T, kWidth>& pack) {
#pragma unroll
  for (int index = 0; index < kWidth; ++index) {
    sum.values[index] = std::fma(weight, Real{widen(pack.values[index])}, sum.values[index]);
  }
}

// sum + first . second
template <class Real, class First, class Second, int kWidth>
__device__ __forceinline__ Real add_dot(Real sum, const Pack<First, kWidth>& first,
                                        const Pack<Second, kWidth>& second) {
#pragma unroll
  for (int index = 0; index < kWidth; ++index) {
    sum = std::fma(widen(first.values[index]), widen(second.values[index]), sum);
  }
  return sum;
}

// Whether the channels on `axis` come in whole, aligned packs.
inline bool is_packable(const TensorView& tensor, int axis) {
  for (int other = 0; other < tensor.sizes.rank(); ++other) {
    if (other != axis && tensor.sizes[other] > 1 && tensor.strides[other] % kPackWidth != 0) return false;
  }
  return tensor.strides[axis] == 1 && tensor.sizes[axis] % kPackWidth == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data) % (kPackWidth * dtype_bytes(tensor.dtype)) == 0;
}

// Calls `body.template operator()<T, kWidth>()`. Float64 is for checking, and not worth a second kernel.
template <class Body>
void dispatch_packs(DType dtype, bool packable, const Body& body) {
  dispatch_floating(dtype, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) {
      if (packable) return body.template operator()<T, kPackWidth>();
    }
    return body.template operator()<T, 1>();
  });
}

}  // namespace driveops::gpu
