// Type-erased accessors: single elements of a tensor whose dtype is known only at run time, on any device.
#pragma once

#include <cstdint>

#include "driveops/core/conversions.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// An array of any floating-point or index type, for what a thread touches once or twice. It spares a kernel
// instantiation for each combination of its arguments' types.
struct AnyArray {
  DRIVEOPS_HOST_INLINE explicit AnyArray(const TensorView& tensor)
      : data(tensor.numel() > 0 ? tensor.data : nullptr), dtype(tensor.dtype) {}

  [[nodiscard]] DRIVEOPS_INLINE int64_t integer_at(int64_t offset) const {
    return dtype == DType::kInt32 ? at<int32_t>(offset) : at<int64_t>(offset);
  }

  template <class Real>
  [[nodiscard]] DRIVEOPS_INLINE Real real_at(int64_t offset) const {
    if (dtype == DType::kFloat32) return at<float>(offset);
    if (dtype == DType::kFloat64) return static_cast<Real>(at<double>(offset));
    return dtype == DType::kFloat16 ? widen(at<Float16>(offset)) : widen(at<BFloat16>(offset));
  }

  template <class Real>
  DRIVEOPS_INLINE void set(int64_t offset, Real value) const {
    if (dtype == DType::kFloat32) {
      at<float>(offset) = static_cast<float>(value);
    } else if (dtype == DType::kFloat64) {
      at<double>(offset) = value;
    } else if (dtype == DType::kFloat16) {
      at<Float16>(offset) = narrow<Float16>(static_cast<float>(value));
    } else {
      at<BFloat16>(offset) = narrow<BFloat16>(static_cast<float>(value));
    }
  }

  template <class T>
  [[nodiscard]] DRIVEOPS_INLINE T& at(int64_t offset) const {
    return static_cast<T*>(data)[offset];
  }

  void* data;  // null if it has no elements
  DType dtype;
};

// The same with strides, for reading. An optional tensor that is absent has no `data`.
template <int kRank>
struct AnyTensor {
  DRIVEOPS_HOST_INLINE explicit AnyTensor(const TensorView& tensor) : array(tensor) {
    for (int axis = 0; axis < kRank; ++axis) strides[axis] = tensor.strides[axis];
  }

  template <class... Indices>
  [[nodiscard]] DRIVEOPS_INLINE int64_t integer_at(Indices... indices) const {
    return array.integer_at(offset_of(indices...));
  }

  template <class Real, class... Indices>
  [[nodiscard]] DRIVEOPS_INLINE Real real_at(Indices... indices) const {
    return array.real_at<Real>(offset_of(indices...));
  }

  template <class... Indices>
  [[nodiscard]] DRIVEOPS_INLINE int64_t offset_of(Indices... indices) const {
    static_assert(sizeof...(indices) == kRank);
    int axis = 0;
    int64_t offset = 0;
    ((offset += indices * strides[axis++]), ...);
    return offset;
  }

  AnyArray array;
  int64_t strides[kRank];
};

}  // namespace driveops
